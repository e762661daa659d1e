package boostermq.handover;

class Java551JourneyScenarios extends Journey {
    Java551JourneyScenarios() {
        super("5.5.1", Layout.UNUSUAL);
    }
}
