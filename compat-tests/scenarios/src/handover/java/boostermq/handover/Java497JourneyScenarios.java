package boostermq.handover;

class Java497JourneyScenarios extends Journey {
    Java497JourneyScenarios() {
        super("4.9.7", Layout.UNUSUAL);
    }
}
