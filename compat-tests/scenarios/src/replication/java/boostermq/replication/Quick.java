package boostermq.replication;

import static boostermq.replication.Programs.JAVA_497;
import static boostermq.replication.Programs.JAVA_551;
import static boostermq.replication.Programs.OUR_BROKER;
import static boostermq.replication.Programs.OUR_CONTROLLER;
import static boostermq.replication.Programs.OUR_NAMESERVER;

/** The line-ups that `scripts/test` runs. */
final class Quick {
    private Quick() {}

    static class ClassicOursScenarios extends MasterAndSlave {
        ClassicOursScenarios() {
            super(OUR_BROKER, OUR_BROKER);
        }
    }

    static class ClassicBehindJava551Scenarios extends MasterAndSlave {
        ClassicBehindJava551Scenarios() {
            super(JAVA_551, OUR_BROKER);
        }
    }

    static class ClassicAheadOfJava497Scenarios extends MasterAndSlave {
        ClassicAheadOfJava497Scenarios() {
            super(OUR_BROKER, JAVA_497);
        }
    }

    static class SyncMasterScenarios extends SyncMaster {}

    static class GuardedOursScenarios extends GuardedPair {
        GuardedOursScenarios() {
            super(OUR_BROKER, OUR_BROKER);
        }
    }

    static class ActingOursScenarios extends ActingMaster {
        ActingOursScenarios() {
            super(OUR_NAMESERVER, OUR_BROKER, OUR_BROKER);
        }
    }

    static class FailoverOursScenarios extends Failover {
        FailoverOursScenarios() {
            super(Place.IN_NAMESERVER, OUR_CONTROLLER, OUR_BROKER, OUR_BROKER);
        }
    }

    static class FailoverUnderJavaScenarios extends Failover {
        FailoverUnderJavaScenarios() {
            super(Place.ALONE, JAVA_551, OUR_BROKER, JAVA_551);
        }
    }
}
