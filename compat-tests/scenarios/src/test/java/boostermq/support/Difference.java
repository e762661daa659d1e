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
    NO_OFFSET_PAST_THE_END;

    public boolean applies() {
        return "ours".equals(System.getProperty("compat.broker"));
    }
}
