package boostermq.support;

/** Where our broker differs from Java's on purpose. No scenario tells them apart in any other way. */
public enum Difference {
    /** Java answers an expired pull at its next sweep, up to 5 s late. */
    HELD_PULL_ENDS_AT_ITS_DEADLINE,
    /** Java may answer the first send before the nameserver knows the topic. */
    NEW_TOPIC_IS_ROUTABLE_AT_ONCE,
    /** Every record has the property {@code __CRC32#}, which Java writes only on request. */
    WHOLE_RECORD_CHECKSUM,
    /** Java hands the sends of one connection to a pool of threads. */
    SENDS_KEEP_ARRIVAL_ORDER,
    /** After a kill Java drops its newest index file, and indexes only the tail of the log again. */
    KEY_INDEX_SURVIVES_A_KILL,
    /** Java stores any offset, so the group would skip the messages that fill the gap. */
    NO_OFFSET_PAST_THE_END,
    /** Java fires a timer once its whole second has passed. */
    TIMER_FIRES_AT_ITS_MILLISECOND,
    /** In Java the due time wraps into the past, and the message is delivered at once. */
    OVERFLOWING_TIMER_IS_REFUSED,
    /** Java obeys every commit, and may ask about a transaction that has just ended. */
    FIRST_DECISION_IS_FINAL,
    /** Java returns an unacked message seconds after its invisible time. */
    POPPED_MESSAGE_RETURNS_ON_TIME,
    /** Java answers an ack with a stale handle with success, and does nothing. */
    STALE_ACK_WORKS_OR_IS_REFUSED,
    /** Java ignores text after a whole expression, and serves a pull unfiltered if its SQL does not parse. */
    BAD_SQL_IS_REFUSED_WITH_ITS_POSITION,
    /** Java returns every record whose key has the same hash, and leaves the rest to the client. */
    NO_FALSE_KEY_MATCHES,
    /** Java has both kinds. */
    LITE_AND_COMPACTED_TOPICS_ARE_REFUSED,
    /** Java may fire a timer or return a popped message again, if it was doing so as it stopped. */
    CLEAN_STOP_REPEATS_NOTHING,
    /** Java may deliver a recalled timer, if it has to read it again after its time. */
    RECALL_SURVIVES_A_RESTART,
    /** Java deletes every offset of the groups that request 308 asks it to leave out. */
    ASKING_FOR_OFFSETS_DELETES_NONE,
    /** Java's last page may hold a single entry, which its own client never asks for. */
    NO_PAGE_LEAVES_ONE_ENTRY_BEHIND,
    /** Java lets a barred group pop, and pull with a subscription of its own. */
    A_BAR_HOLDS_FOR_EVERY_READ,
    /** Java stores any record that request 323 names as a half message. */
    ONLY_A_HALF_THAT_WAS_SET_ASIDE_RESUMES,
    /** Java 5 waits for none, unless {@code inSyncReplicas} or {@code allAckInSyncStateSet} says so. */
    MASTER_WAITS_FOR_SLAVES_BY_DEFAULT,
    /** Java 5 waits out {@code slaveTimeout} and answers 12. Like Java 4, we answer 11. */
    MISSING_SLAVE_IS_REPORTED_AT_ONCE,
    /** Under a controller, Java answers a message with {@code WAIT=false} before the set has it. */
    SYNC_STATE_SET_IS_ALWAYS_AWAITED;

    public boolean applies() {
        return "ours".equals(System.getProperty("compat.broker"));
    }
}
