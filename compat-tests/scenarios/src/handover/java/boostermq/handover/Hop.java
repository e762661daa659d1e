package boostermq.handover;

/** One broker going down, and the next starting on its store. Each is {@code ours} or a Java version. */
record Hop(String from, boolean killed, String to) {
    static final String OURS = "ours";
    static final int SHORT_HORIZON_SECONDS = 12;
    /** Java 5 goes on delivering for about ten seconds after it is told to stop. */
    static final int LONG_HORIZON_SECONDS = 25;

    /** Stands where our broker does. With {@code --broker java} that is Java, which proves the scenario right. */
    static String brokerUnderTest(String javaVersion) {
        return OURS.equals(System.getProperty("compat.broker")) ? OURS : javaVersion;
    }

    boolean fromJava() {
        return !from.equals(OURS);
    }

    boolean toJava() {
        return !to.equals(OURS);
    }

    /** How long armed state must stay pending for the next broker to get some. */
    int horizonSeconds() {
        return fromJava() && !killed ? LONG_HORIZON_SECONDS : SHORT_HORIZON_SECONDS;
    }

    @Override
    public String toString() {
        return "%s %s, then %s".formatted(from, killed ? "killed" : "stopped", to);
    }
}
