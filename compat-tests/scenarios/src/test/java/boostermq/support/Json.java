package boostermq.support;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/** A JSON value, read by whichever fastjson the stock client brings. */
public record Json(Object value) {
    public static Json parse(String text) {
        return new Json(RemotingSerializable.fromJson(text, Map.class));
    }

    public Json get(String key) {
        for (var entry : ((Map<?, ?>) value).entrySet()) {
            if (entry.getKey().toString().equals(key)) {
                return new Json(entry.getValue());
            }
        }
        throw new AssertionError("no " + key + " in " + value);
    }

    public boolean has(String key) {
        return ((Map<?, ?>) value).keySet().stream().anyMatch(own -> own.toString().equals(key));
    }

    /** Some of an object's values, as one text to compare. */
    public String fields(String... keys) {
        return Stream.of(keys).map(key -> key + "=" + get(key).text()).toList().toString();
    }

    public List<Json> items() {
        return ((List<?>) value).stream().map(Json::new).toList();
    }

    public String text() {
        return value.toString();
    }

    public int integer() {
        return ((Number) value).intValue();
    }

    /** An array that stands for a set, in sorted order. */
    public List<String> sortedTexts() {
        return items().stream().map(Json::text).sorted().toList();
    }

    /** An object's keys and values as text, whether its keys were bare or quoted. */
    public Map<String, String> textMap() {
        var texts = new TreeMap<String, String>();
        ((Map<?, ?>) value).forEach((key, item) -> texts.put(key.toString(), item.toString()));
        return texts;
    }
}
