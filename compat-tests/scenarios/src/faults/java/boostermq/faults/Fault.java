package boostermq.faults;

import boostermq.support.Server;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.Stream;

/** Something that happens to one server, some time into a round, and is undone after a while. */
record Fault(Target target, Harm harm, int afterMillis, int forMillis) {
    /** Roles as they were when the round began. In a group of two, both slaves are the same. */
    enum Target {
        MASTER,
        FIRST_SLAVE,
        LAST_SLAVE,
        LEADER,
        FOLLOWER,
        FIRST_NAMESERVER,
        LAST_NAMESERVER;

        Server in(Cluster cluster, Cluster.View view) {
            var slaves = Cluster.without(view.master(), cluster.brokers());
            return switch (this) {
                case MASTER -> view.master();
                case FIRST_SLAVE -> slaves.get(0);
                case LAST_SLAVE -> slaves.get(slaves.size() - 1);
                case LEADER -> view.leader();
                case FOLLOWER -> Cluster.without(view.leader(), cluster.controllers()).get(0);
                case FIRST_NAMESERVER -> cluster.nameservers().get(0);
                case LAST_NAMESERVER -> cluster.nameservers().get(1);
            };
        }

        private List<Harm> harms() {
            var harms = new ArrayList<>(List.of(Harm.KILL, Harm.STOP, Harm.FREEZE, Harm.ISOLATE));
            harms.addAll(switch (this) {
                case MASTER, FIRST_SLAVE, LAST_SLAVE ->
                    List.of(Harm.KILL, Harm.CUT_FROM_CONTROLLERS, Harm.CUT_FROM_BROKERS, Harm.CUT_FROM_NAMESERVERS);
                case LEADER -> List.of(Harm.CUT_FROM_CONTROLLERS, Harm.CUT_FROM_BROKERS);
                case FOLLOWER, FIRST_NAMESERVER, LAST_NAMESERVER -> List.<Harm>of();
            });
            return harms;
        }
    }

    /** Clients still reach a server that is cut off, so that a deposed master is offered sends. */
    enum Harm {
        KILL,
        STOP,
        FREEZE,
        ISOLATE,
        CUT_FROM_CONTROLLERS,
        CUT_FROM_BROKERS,
        CUT_FROM_NAMESERVERS;

        void inflict(Server victim, Cluster cluster) {
            switch (this) {
                case KILL -> victim.kill();
                case STOP -> victim.stop();
                case FREEZE -> victim.freeze();
                case ISOLATE -> victim.cutFrom(Cluster.without(victim, cluster.servers()));
                case CUT_FROM_CONTROLLERS -> victim.cutFrom(Cluster.without(victim, cluster.controllers()));
                case CUT_FROM_BROKERS -> victim.cutFrom(Cluster.without(victim, cluster.brokers()));
                case CUT_FROM_NAMESERVERS -> victim.cutFrom(cluster.nameservers());
            }
        }

        void undo(Server victim) {
            switch (this) {
                case KILL, STOP -> victim.resume();
                case FREEZE -> victim.thaw();
                default -> victim.heal();
            }
        }
    }

    /** Each as often as it should be drawn. */
    private static final List<Target> TARGETS = Stream.of(
                    Stream.of(Target.values()),
                    Stream.of(Target.FIRST_SLAVE, Target.LEADER),
                    Stream.generate(() -> Target.MASTER).limit(6))
            .flatMap(targets -> targets)
            .toList();

    /** The faults of one round: one, or two times in five a second that overlaps it or follows closely. */
    static List<Fault> draw(long seed) {
        var random = new SplittableRandom(seed);
        Fault first = draw(random, pick(random, TARGETS), 0);
        if (random.nextInt(5) >= 2) {
            return List.of(first);
        }
        // Never the same server, even in a group of two.
        var others = TARGETS.stream()
                .filter(target -> target != first.target && !(isSlave(target) && isSlave(first.target)))
                .toList();
        return List.of(first, draw(random, pick(random, others), random.nextInt(3000)));
    }

    /** One in four is undone at once. The others last from just under to well over the time to fail over. */
    private static Fault draw(SplittableRandom random, Target target, int afterMillis) {
        int forMillis = random.nextInt(4) == 0 ? random.nextInt(300) : random.nextInt(2000, 6000);
        return new Fault(target, pick(random, target.harms()), afterMillis, forMillis);
    }

    private static boolean isSlave(Target target) {
        return target == Target.FIRST_SLAVE || target == Target.LAST_SLAVE;
    }

    private static <T> T pick(SplittableRandom random, List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    void happen(Cluster cluster, Cluster.View view) throws InterruptedException {
        Server victim = target.in(cluster, view);
        Thread.sleep(afterMillis);
        harm.inflict(victim, cluster);
        Thread.sleep(forMillis);
        harm.undo(victim);
    }

    @Override
    public String toString() {
        return "%s %s at %d ms for %d ms".formatted(harm, target, afterMillis, forMillis);
    }
}
