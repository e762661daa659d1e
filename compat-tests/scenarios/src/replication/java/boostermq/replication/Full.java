package boostermq.replication;

import static boostermq.replication.Programs.JAVA_497;
import static boostermq.replication.Programs.JAVA_533;
import static boostermq.replication.Programs.JAVA_551;
import static boostermq.replication.Programs.OUR_BROKER;
import static boostermq.replication.Programs.OUR_CONTROLLER;
import static boostermq.replication.Programs.OUR_NAMESERVER;

/** The line-ups that only `scripts/test replication` runs. */
final class Full {
    private Full() {}

    static class ClassicAheadOfJava551Scenarios extends MasterAndSlave {
        ClassicAheadOfJava551Scenarios() {
            super(OUR_BROKER, JAVA_551);
        }
    }

    static class ClassicAheadOfJava533Scenarios extends MasterAndSlave {
        ClassicAheadOfJava533Scenarios() {
            super(OUR_BROKER, JAVA_533);
        }
    }

    static class ClassicBehindJava533Scenarios extends MasterAndSlave {
        ClassicBehindJava533Scenarios() {
            super(JAVA_533, OUR_BROKER);
        }
    }

    static class ClassicBehindJava497Scenarios extends MasterAndSlave {
        ClassicBehindJava497Scenarios() {
            super(JAVA_497, OUR_BROKER);
        }
    }

    static class GuardedBehindJavaScenarios extends GuardedPair {
        GuardedBehindJavaScenarios() {
            super(JAVA_551, OUR_BROKER);
        }
    }

    static class GuardedAheadOfJavaScenarios extends GuardedPair {
        GuardedAheadOfJavaScenarios() {
            super(OUR_BROKER, JAVA_551);
        }
    }

    static class ActingForJavaScenarios extends ActingMaster {
        ActingForJavaScenarios() {
            super(JAVA_551, JAVA_551, OUR_BROKER);
        }
    }

    static class ActingByJavaScenarios extends ActingMaster {
        ActingByJavaScenarios() {
            super(OUR_NAMESERVER, OUR_BROKER, JAVA_551);
        }
    }

    static class FailoverFromJavaUnderJavaScenarios extends Failover {
        FailoverFromJavaUnderJavaScenarios() {
            super(Place.IN_NAMESERVER, JAVA_551, JAVA_551, OUR_BROKER);
        }
    }

    static class FailoverFromJavaUnderOursScenarios extends Failover {
        FailoverFromJavaUnderOursScenarios() {
            super(Place.ALONE, OUR_CONTROLLER, JAVA_551, OUR_BROKER);
        }
    }

    static class FailoverToJavaUnderOursScenarios extends Failover {
        FailoverToJavaUnderOursScenarios() {
            super(Place.ALONE, OUR_CONTROLLER, OUR_BROKER, JAVA_551);
        }
    }

    static class FailoverWithJava533Scenarios extends Failover {
        FailoverWithJava533Scenarios() {
            super(Place.ALONE, JAVA_533, JAVA_533, OUR_BROKER);
        }
    }

    static class ClassicReplacementScenarios extends ClassicReplacement {}

    static class ControlledReplacementScenarios extends ControlledReplacement {}
}
