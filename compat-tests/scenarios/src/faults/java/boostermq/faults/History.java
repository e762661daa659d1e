package boostermq.faults;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** What producers were told and what readers saw. A counter stands in for time, so no two events are at once. */
final class History {
    enum Kind {
        PLAIN,
        DELAYED,
        TIMER,
        /** A transaction that commits if its half message is acknowledged, and else rolls back. */
        TO_COMMIT,
        TO_ROLL_BACK
    }

    record Place(int queue, long offset) {}

    record Send(String id, Kind kind, long time) {}

    /** SEND_OK. Only the place of a plain message is the one where readers find it. */
    record Ack(Place place, long time) {}

    record Reader(String name, Type type) {
        enum Type {
            /** Consumers that share the queues and handle messages side by side. */
            GROUP,
            /** One consumer that reads each queue in order. */
            IN_ORDER,
            /** A broker's own copy, read after the last fault. */
            REPLICA
        }
    }

    record Sighting(String id, Place place) {}

    private record Cursor(Reader reader, int queue) {}

    final Map<String, Send> sends = new LinkedHashMap<>();
    final Map<String, Ack> acks = new HashMap<>();
    final Map<Reader, List<Sighting>> sightings = new LinkedHashMap<>();
    private final Map<Cursor, Long> newestSendSeen = new HashMap<>();
    private long clock;

    synchronized long now() {
        return ++clock;
    }

    synchronized void sending(String id, Kind kind) {
        sends.put(id, new Send(id, kind, now()));
    }

    synchronized void acknowledged(String id, Place place) {
        acks.put(id, new Ack(place, now()));
    }

    /** From now on the reader owes a sighting of everything, even if it never reports one. */
    synchronized Reader newReader(String name, Reader.Type type) {
        var reader = new Reader(name, type);
        sightings.put(reader, new ArrayList<>());
        return reader;
    }

    synchronized void saw(Reader reader, String id, Place place) {
        sightings.get(reader).add(new Sighting(id, place));
        if (acks.containsKey(id)) {
            newestSendSeen.merge(new Cursor(reader, place.queue()), sends.get(id).time(), Math::max);
        }
    }

    /** The readers and queues that have shown no acknowledged message that was sent after that time. */
    synchronized List<String> stalledSince(long time, int queues) {
        var stalled = new ArrayList<String>();
        for (Reader reader : sightings.keySet()) {
            for (int queue = 0; queue < queues; queue++) {
                if (newestSendSeen.getOrDefault(new Cursor(reader, queue), 0L) <= time) {
                    stalled.add(reader.name() + " on queue " + queue);
                }
            }
        }
        return stalled;
    }

    @Override
    public synchronized String toString() {
        var counts = new LinkedHashMap<Kind, Integer>();
        sends.values().stream().filter(send -> acks.containsKey(send.id()))
                .forEach(send -> counts.merge(send.kind(), 1, Integer::sum));
        return "%d sends, of which %d were acknowledged: %s".formatted(sends.size(), acks.size(), counts);
    }
}
