package boostermq;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Makes SQL92 expressions and the properties to try them on. Every expression follows Java's grammar
 * to its last word, but some break its typing rules.
 */
final class RandomSql {
    private static final List<String> NAMES = List.of("a", "b", "c", "A", "$_x9", "TAGS");
    private static final List<String> INTEGERS = List.of("0", "1", "2", "3", "10", "1L", "2l");
    private static final List<String> LARGE_INTEGERS = List.of(
            "2147483647", "2147483648", "3000000000", "9007199254740993", "9223372036854775807",
            "9223372036854775808");
    /** No zero, which Java's library rejects by accident. */
    private static final List<String> REALS =
            List.of("1.0", "1.5", ".5", "2.", "15e-1", "1E1", "3.e9", "9007199254740992.0", "1e999");

    private static final List<String> PLAIN_TEXTS = List.of("0", "1", "2", "3", "10", "-1", "-3");
    private static final List<String> ODD_TEXTS = List.of(
            "+01", "-0", "1.0", "1.5", "-0.0", ".5", "2.", "1e1", "1d", "2F", "1L", " 1", "2 ", "0x1p1", "0x10", "1_0",
            "２", "NaN", "nan", "Infinity", "-Infinity", "inf", "1e999", "2147483647", "2147483648", "-2147483648",
            "3000000000", "9007199254740993", "9223372036854775807", "9223372036854775808", "true", "TRUE", "false",
            "x", "xy", "yx", "it's", "杭州", "-", "null");

    private final Random random;

    RandomSql(long seed) {
        random = new Random(seed);
    }

    Map<String, String> properties() {
        var properties = new LinkedHashMap<String, String>();
        for (String name : NAMES) {
            if (chance(80)) {
                properties.put(name, text());
            }
        }
        return properties;
    }

    String expression() {
        return logic(random.nextInt(4));
    }

    private String logic(int depth) {
        if (depth == 0) {
            return predicate(0);
        }
        return switch (random.nextInt(7)) {
            case 0, 1 -> words(logic(depth - 1), keyword("AND"), logic(depth - 1));
            case 2, 3 -> words(logic(depth - 1), keyword("OR"), logic(depth - 1));
            case 4 -> words(keyword("NOT"), "(" + logic(depth - 1) + ")");
            case 5 -> "(" + logic(depth - 1) + ")";
            default -> predicate(depth - 1);
        };
    }

    private String predicate(int depth) {
        return switch (random.nextInt(10)) {
            case 0, 1, 2 -> words(side(depth), pick("=", "<>"), side(depth));
            case 3 -> words(side(depth), keyword(pick("IS NULL", "IS NOT NULL")));
            case 4 -> operand(depth, 5);
            default -> comparison(depth);
        };
    }

    /** One side of an equality, which binds less tightly than the other comparisons. */
    private String side(int depth) {
        return switch (random.nextInt(10)) {
            case 0 -> comparison(depth);
            case 1 -> keyword(pick("TRUE", "FALSE"));
            case 2 -> string();
            default -> operand(depth, 35);
        };
    }

    private String comparison(int depth) {
        String left = operand(depth, 10);
        String not = chance(35) ? "NOT " : "";
        return switch (random.nextInt(6)) {
            case 0 -> words(left, keyword(not + "BETWEEN"), operand(depth, 70), keyword("AND"), operand(depth, 70));
            case 1 -> words(left, keyword(not + "IN"), strings());
            case 2 -> words(left, keyword(not + pick("CONTAINS", "STARTSWITH", "ENDSWITH")), string());
            default -> words(left, pick("<", "<=", ">", ">="), operand(depth, 70));
        };
    }

    private String operand(int depth, int percentNumbers) {
        return switch (random.nextInt(50)) {
            case 0 -> keyword(pick("TRUE", "FALSE", "NULL"));
            case 1 -> string();
            case 2 -> words(keyword("NOT"), operand(depth, 0));
            case 3 -> words("+", operand(depth, percentNumbers));
            case 4, 5, 6 -> words("-", operand(depth, percentNumbers));
            case 7, 8 -> "(" + (depth > 0 ? logic(depth - 1) : operand(0, percentNumbers)) + ")";
            default -> chance(percentNumbers) ? number() : chance(95) ? pick(NAMES) : "absent";
        };
    }

    private String number() {
        return pick(chance(60) ? INTEGERS : chance(70) ? REALS : LARGE_INTEGERS);
    }

    private String text() {
        return pick(chance(60) ? PLAIN_TEXTS : ODD_TEXTS);
    }

    private String string() {
        return "'" + (chance(3) ? "" : text().replace("'", "''")) + "'";
    }

    private String strings() {
        return Stream.generate(this::string).limit(1 + random.nextInt(6)).collect(Collectors.joining(", ", "(", ")"));
    }

    private String keyword(String word) {
        return chance(80) ? word : word.toLowerCase(Locale.ROOT);
    }

    private String words(String... words) {
        return String.join(chance(95) ? " " : pick("\t", "\r\n", " /* remark */ ", " -- remark\n"), words);
    }

    private String pick(String... choices) {
        return pick(List.of(choices));
    }

    private String pick(List<String> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    private boolean chance(int percent) {
        return random.nextInt(100) < percent;
    }
}
