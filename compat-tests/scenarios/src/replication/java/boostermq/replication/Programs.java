package boostermq.replication;

/** What can run in a role. Where the launcher's flags say {@code java}, Java stands in for ours as the oracle. */
final class Programs {
    static final String JAVA_497 = "4.9.7";
    static final String JAVA_533 = "5.3.3";
    static final String JAVA_551 = "5.5.1";
    static final String OUR_BROKER = underTest("broker");
    static final String OUR_NAMESERVER = underTest("namesrv");
    static final String OUR_CONTROLLER = underTest("controller");

    private Programs() {}

    static boolean isJava(String program) {
        return !program.equals("ours");
    }

    private static String underTest(String role) {
        return isJava(System.getProperty("compat." + role)) ? JAVA_551 : "ours";
    }
}
