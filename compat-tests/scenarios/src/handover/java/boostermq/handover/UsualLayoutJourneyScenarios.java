package boostermq.handover;

class UsualLayoutJourneyScenarios extends Journey {
    UsualLayoutJourneyScenarios() {
        super("5.5.1", Layout.USUAL);
    }
}
