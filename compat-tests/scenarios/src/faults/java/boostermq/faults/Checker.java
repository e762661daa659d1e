package boostermq.faults;

import boostermq.faults.History.Ack;
import boostermq.faults.History.Kind;
import boostermq.faults.History.Place;
import boostermq.faults.History.Reader;
import boostermq.faults.History.Send;
import boostermq.faults.History.Sighting;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.TreeMap;

/** Judges a history. It knows nothing of servers or faults. */
final class Checker {
    enum Breach {
        /** A replica lacks an acknowledged message. */
        LOST,
        /** A consumer never got an acknowledged message. */
        UNCONSUMED,
        NEVER_SENT,
        ROLLED_BACK_YET_SEEN,
        TWO_AT_ONE_OFFSET,
        /** A plain message, which is sent once, has two offsets. */
        STORED_TWICE,
        /** A plain message lies before one that was acknowledged before it was sent. */
        OUT_OF_ORDER,
        /** A reader that goes in order passed over an offset. */
        SKIPPED
    }

    private static final int EXAMPLES = 5;

    private record Claim(String id, String witness) {}

    private final History history;
    private final Map<Breach, List<String>> breaches = new EnumMap<>(Breach.class);
    private final Map<Place, Claim> holders = new HashMap<>();
    private final Map<String, Place> plainPlaces = new HashMap<>();

    private Checker(History history) {
        this.history = history;
    }

    /** Each kind of breach that occurs, with a line for each case. */
    static Map<Breach, List<String>> check(History history) {
        synchronized (history) {
            var checker = new Checker(history);
            checker.placeAcknowledgements();
            history.sightings.forEach(checker::checkReader);
            checker.checkOrder();
            return checker.breaches;
        }
    }

    static String summary(Map<Breach, List<String>> breaches) {
        var lines = new StringJoiner("\n");
        breaches.forEach((breach, cases) -> {
            lines.add(breach + " in " + cases.size() + " cases");
            cases.stream().limit(EXAMPLES).forEach(example -> lines.add("  " + example));
        });
        return lines.toString();
    }

    private void placeAcknowledgements() {
        for (Send send : history.sends.values()) {
            if (send.kind() == Kind.PLAIN && isAcknowledged(send)) {
                place(new Claim(send.id(), "its acknowledgement"), history.acks.get(send.id()).place());
            }
        }
    }

    private void checkReader(Reader reader, List<Sighting> sightings) {
        var seen = new HashSet<String>();
        var nextOffsets = new HashMap<Integer, Long>();
        for (Sighting sighting : sightings) {
            seen.add(sighting.id());
            checkSighting(reader, sighting);
            Place place = sighting.place();
            long next = nextOffsets.getOrDefault(place.queue(), 0L);
            // Going back is allowed: it only repeats.
            if (reader.type() != Reader.Type.GROUP && place.offset() > next) {
                report(Breach.SKIPPED, "%s went to %s in place of offset %d", reader.name(), place, next);
            }
            nextOffsets.put(place.queue(), place.offset() + 1);
        }
        Breach lack = reader.type() == Reader.Type.REPLICA ? Breach.LOST : Breach.UNCONSUMED;
        for (Send send : history.sends.values()) {
            if (isAcknowledged(send) && !isRolledBack(send) && !seen.contains(send.id())) {
                report(lack, "%s lacks %s", reader.name(), send.id());
            }
        }
    }

    private void checkSighting(Reader reader, Sighting sighting) {
        Send send = history.sends.get(sighting.id());
        if (send == null || isRolledBack(send)) {
            Breach breach = send == null ? Breach.NEVER_SENT : Breach.ROLLED_BACK_YET_SEEN;
            report(breach, "%s has %s at %s", reader.name(), sighting.id(), sighting.place());
        }
        place(new Claim(sighting.id(), reader.name()), sighting.place());
    }

    private void place(Claim claim, Place place) {
        Claim first = holders.putIfAbsent(place, claim);
        if (first != null && !first.id().equals(claim.id())) {
            report(Breach.TWO_AT_ONE_OFFSET, "%s holds %s and %s", place, first, claim);
        }
        Send send = history.sends.get(claim.id());
        if (send != null && send.kind() == Kind.PLAIN) {
            Place other = plainPlaces.putIfAbsent(claim.id(), place);
            if (other != null && !other.equals(place)) {
                report(Breach.STORED_TWICE, "%s is at %s and %s", claim, place, other);
            }
        }
    }

    /** A send that failed may land at any later time, so only an acknowledgement sets a message before others. */
    private void checkOrder() {
        var queues = new HashMap<Integer, TreeMap<Long, Send>>();
        plainPlaces.forEach((id, place) -> queues
                .computeIfAbsent(place.queue(), queue -> new TreeMap<>())
                .put(place.offset(), history.sends.get(id)));
        for (var queue : queues.values()) {
            Send sentLast = null;
            for (Send send : queue.values()) {
                Ack ack = history.acks.get(send.id());
                if (sentLast != null && ack != null && ack.time() < sentLast.time()) {
                    report(Breach.OUT_OF_ORDER, "%s lies before %s", sentLast.id(), send.id());
                }
                if (sentLast == null || send.time() > sentLast.time()) {
                    sentLast = send;
                }
            }
        }
    }

    private boolean isAcknowledged(Send send) {
        return history.acks.containsKey(send.id());
    }

    private boolean isRolledBack(Send send) {
        return send.kind() == Kind.TO_ROLL_BACK || send.kind() == Kind.TO_COMMIT && !isAcknowledged(send);
    }

    private void report(Breach breach, String format, Object... values) {
        breaches.computeIfAbsent(breach, none -> new ArrayList<>()).add(format.formatted(values));
    }
}
