package boostermq.support;

import java.util.ArrayList;
import java.util.List;
import java.util.function.UnaryOperator;
import java.util.regex.Pattern;

/** One command line, a pattern that shows it worked, and what to leave out when its outputs are compared. */
public final class Step {
    private final String line;
    private final Pattern proof;
    private final boolean repeatable;
    private final List<UnaryOperator<String>> edits = new ArrayList<>();
    private boolean endless;
    private boolean onSharedKeys;
    private boolean failsOnJava;

    private Step(String line, String proof, boolean repeatable) {
        this.line = line;
        this.proof = Pattern.compile(proof);
        this.repeatable = repeatable;
    }

    /** Repeated until the outputs agree, because much that Java shows trails what it has done. */
    public static Step reads(String line, String proof) {
        return new Step(line, proof, true);
    }

    public static Step changes(String line, String proof) {
        return new Step(line, proof, false);
    }

    /** Hides each match, apart from its first group. */
    public Step masking(String regex) {
        edits.add(text -> text.replaceAll(regex, "$1<masked>"));
        return this;
    }

    /** Leaves out the lines that contain a match. */
    public Step without(String regex) {
        edits.add(text -> text.replaceAll("(?m)^.*(?:" + regex + ").*$", ""));
        return this;
    }

    /** Leaves out the lines that contain no match. */
    public Step only(String regex) {
        edits.add(text -> text.replaceAll("(?m)^(?!.*(?:" + regex + ")).*$", ""));
        return this;
    }

    /** The command is stopped once it has printed its proof. */
    public Step endless() {
        endless = true;
        return this;
    }

    /** Of lines such as {@code key = value}, compares those whose key both sides print. */
    public Step onSharedKeys() {
        onSharedKeys = true;
        return this;
    }

    /** Where 4.x needs a key that Java's 5.5.1 has dropped. Ours must then still print the proof. */
    public Step failingOnJavaIn4() {
        failsOnJava = !Mqadmin.is5();
        return this;
    }

    public boolean accepts(String javas, String ours) {
        if (failsOnJava) {
            return javas.contains("NullPointerException") && isProvedBy(ours) && !ours.contains("Exception");
        }
        return isProvedBy(javas) && isProvedBy(ours) && comparable(javas, ours).equals(comparable(ours, javas));
    }

    public String line() {
        return line;
    }

    public String command() {
        return line.split(" ")[0];
    }

    public boolean isRepeatable() {
        return repeatable;
    }

    public Mqadmin.Outcome runAt(Site site) throws Exception {
        return site.run(line, printed -> endless && isProvedBy(printed));
    }

    private boolean isProvedBy(String printed) {
        return proof.matcher(printed).find();
    }

    /** Sorted, because mqadmin prints most lists in the order of a hash table. */
    private List<String> comparable(String printed, String printedByOther) {
        for (var edit : edits) {
            printed = edit.apply(printed);
        }
        List<String> otherKeys = printedByOther.lines().map(Step::key).toList();
        return printed.lines()
                .filter(text -> !text.isEmpty() && (!onSharedKeys || otherKeys.contains(key(text))))
                .map(text -> text.replaceAll(",$", ""))
                .sorted()
                .toList();
    }

    private static String key(String line) {
        return line.split("=", 2)[0].strip();
    }
}
