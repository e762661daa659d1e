package boostermq.handover;

class Java533JourneyScenarios extends Journey {
    Java533JourneyScenarios() {
        super("5.3.3", Layout.UNUSUAL);
    }
}
