package boostermq.handover;

/** State of one kind, which one broker leaves pending and the next must carry on. */
interface Cargo {
    /** Makes the state that may take time to make, and can wait for any time. */
    void load() throws Exception;

    /** Starts the clocks, just before the broker goes down. Must be quick. */
    default void arm(Hop hop) throws Exception {}

    /** Runs on the next broker, and leaves nothing pending that a later check would depend on. */
    void check(Hop hop) throws Exception;

    /** Runs once more on each broker after that. */
    default void checkAgain(Hop hop) throws Exception {}
}
