package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.Proxy;
import java.net.URI;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;

/** What Prometheus would read from a broker at one moment. */
public record Scrape(List<Sample> samples) {
    private static final Pattern LINE = Pattern.compile("(?m)^(\\w+)\\{(.*)} (\\S+)");
    private static final Pattern LABEL = Pattern.compile("(\\w+)=\"([^\"]*)\"");

    public record Sample(String name, Map<String, String> labels, double value) {}

    public static Scrape of(String address) throws IOException {
        var url = URI.create("http://" + address + "/metrics").toURL();
        try (var page = url.openConnection(Proxy.NO_PROXY).getInputStream()) {
            String text = new String(page.readAllBytes(), UTF_8);
            var lines = LINE.matcher(text).results();
            return new Scrape(lines.map(line -> {
                var labels = new TreeMap<String, String>();
                LABEL.matcher(line.group(2)).results().forEach(label -> labels.put(label.group(1), label.group(2)));
                return new Sample(line.group(1), labels, Double.parseDouble(line.group(3)));
            }).toList());
        }
    }

    /** The series of that name which have all these labels, each given as {@code name=value}. */
    public List<Sample> select(String name, String... labels) {
        return samples.stream()
                .filter(sample -> sample.name().equals(name))
                .filter(sample -> sample.labels().entrySet().stream().map(Object::toString).toList()
                        .containsAll(List.of(labels)))
                .toList();
    }

    /** The sum of those series, or -1 if there is none. */
    public long sum(String name, String... labels) {
        return select(name, labels).stream().mapToLong(sample -> (long) sample.value()).reduce(Long::sum).orElse(-1);
    }
}
