package boostermq;

import static boostermq.support.Step.changes;
import static boostermq.support.Step.reads;
import static java.util.stream.Collectors.toSet;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import boostermq.support.Await;
import boostermq.support.Code;
import boostermq.support.Mqadmin;
import boostermq.support.Site;
import boostermq.support.Step;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestFactory;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;

/** Each command runs against Java's servers and ours, which hold the same data, and must print the same. */
@Execution(ExecutionMode.SAME_THREAD)
class MqadminScenarios {
    private static final String RATES = "()\\d+\\.\\d+";
    /** It depends on whether the third broker joined the set before it died. */
    private static final String SET_EPOCH = "(#SyncStateSetEpoch )\\d+";
    /** We fail over sooner, and lose nothing by it. */
    private static final String OUR_FAILOVER_DEFAULTS = "^(allAckInSyncStateSet|controllerHeartBeatTimeoutMills"
            + "|haMaxTimeSlaveNotCatchup|syncBrokerMetadataPeriod) ";
    /** Java makes these for a store in RocksDB. */
    private static final String JAVAS_TOPICS = "ROCKSDB";
    /** The figures of brokerStatus that depend on the moment, on the size of records or on Java's thread pools. */
    private static final String MOMENTARY = "\\w*(?:Capacity|TimeMax|MaxOffset|Latency99+|AverageSize|SizeTotal"
            + "|ReadBehind|TimeMills|QueueSize)";
    /** What every client sends as it starts and stops. */
    private static final Set<Integer> BACKGROUND = Set.of(
            Code.HEART_BEAT, Code.UNREGISTER_CLIENT, Code.NOTIFY_CONSUMER_IDS_CHANGED, Code.GET_ROUTEINFO_BY_TOPIC);

    private static Site java;
    private static Site ours;

    @BeforeAll
    static void startBoth() throws Exception {
        var starting = new FutureTask<>(() -> Site.filled("ours"));
        new Thread(starting).start();
        java = Site.filled("5.5.1");
        ours = starting.get();
        for (Site site : List.of(java, ours)) {
            site.write("topics.json", """
                    [{"topicName":"Listed1","readQueueNums":1,"writeQueueNums":2,"perm":6},
                     {"topicName":"Listed2","perm":4,"attributes":{"+message.type":"FIFO"}}]""");
            site.write("groups.json", """
                    [{"groupName":"Listed1","retryMaxTimes":3},{"groupName":"Listed2","consumeEnable":false}]""");
        }
    }

    @AfterAll
    static void stopBoth() {
        java.close();
        ours.close();
    }

    private static List<Step> looking() {
        return List.of(
                reads("topicRoute -t Orders", "\"writeQueueNums\":2"),
                reads("topicStatus -t Orders", "\\$BROKER 0 0 4 <time>").masking(RATES),
                reads("topicClusterList -t Orders", "\\$CLUSTER"),
                reads("topicList", "Orders").without(JAVAS_TOPICS),
                reads("topicList -c", "Orders Late").without(JAVAS_TOPICS),
                reads("allocateMQ -t Orders -i 127.0.0.2", "queueId").masking("(\"queueId\":)\\d"),
                reads("consumerProgress -g Late", "Diff Total: 3").masking(RATES),
                reads("consumerProgress -g Live -s true", "News \\$BROKER 0 1 1").masking(RATES),
                reads("consumerProgress", "Live 1 .* PUSH CLUSTERING").masking("(CLUSTERING )\\d+"),
                reads("brokerConsumeStats -b $ADDRESS", "Orders Late \\$BROKER 0 4 3 1"),
                reads("consumerConnection -g Live", "\\$CLIENT <address> JAVA"),
                reads("consumerStatus -g Live -i $CLIENT", "Topic: News").only("Topic:|^#|\\$BROKER"),
                reads("producerConnection -g Reporters -t News", "<client> <address> JAVA"),
                reads("producer -b $ADDRESS", "producer group \\(Reporters\\)").only("\\(Reporters"),
                reads("getConsumerConfig -g Late", "retryMaxTimes += 16"),
                reads("queryCq -t Orders -q 0 -i 1 -c 2 -g Late", "idx: 2"),
                reads("queryCq -t News -q 0 -i 0 -g Live", "\"subString\": ?\"\\*\"")
                        .without("^=+$|^Filter data|^null$"),
                reads("queryMsgByKey -t Orders -k key3", "<id> 1 1"),
                reads("queryMsgById -i $OFFSET_ID" + in5(" -t Orders"), "Keys: \\[key0]"),
                reads("queryMsgByUniqueKey -t Orders -i $UNIQUE_KEY", "Keys: \\[key0]"),
                reads("queryMsgByOffset -t Orders -b $BROKER -i 1 -o 2", "Keys: \\[key5]"),
                reads("queryMsgTraceById -i $TRACED_KEY", "Pub Reporters").masking("( )\\d+ms"),
                reads("printMsg -t Orders -s red", "order6"),
                reads("printMsgByQueue -t Orders -a $BROKER -i 1 -p true -d true -f true", "order5"),
                reads("consumeMessage -t Orders -b $BROKER -i 0 -o 1 -c 2", "order4"),
                reads("statsAll -t News", "News Live 0 \\S+ \\S+ 1 1").masking(RATES),
                reads("clusterList", "\\$BROKER 0 \\$ADDRESS V5_5_1")
                        .masking("()(?<![V_])\\d+(\\.\\d+)?")
                        .failingOnJavaIn4(),
                reads("clusterList -m", "\\$BROKER 0 0 8 \\d+"),
                reads("haStatus -b $ADDRESS", "#SlaveNum 0").masking("(MaxOffset )\\d+"),
                reads("brokerStatus -b $ADDRESS", "msgPutTotalTodayNow : 8")
                        .without("^(boostermqVersion|brokerVersion|getTransferedTps|putMessageDistributeTime) ")
                        .masking("(DiskRatio_)[^:]*")
                        .masking("(?m)^((?:put|get)\\w*Tps : ).*")
                        .masking("(Total : |Free : )[\\d.]+ .iB")
                        .masking("(?m)^(" + MOMENTARY + " ?: )[\\d.]+$")
                        .masking("(\\[ 0 days, 0 hours, |minutes, )\\d+"),
                reads("getBrokerConfig -b $ADDRESS", "maxMessageSize = 4194304")
                        .onSharedKeys()
                        .without("^(listenPort|haListenPort|storePath|rocketmqHome)")
                        .without(OUR_FAILOVER_DEFAULTS),
                reads("getNamesrvConfig", "orderMessageEnable = false").onSharedKeys().without("^(listenPort|kv)"),
                reads("exportMetadata -c $CLUSTER -f $FILES/out", "\"topicName\": ?\"Orders\""),
                reads("exportConfigs -c $CLUSTER -f $FILES/out", "\"traceOn\"")
                        .without("filterServerNums")
                        .failingOnJavaIn4(),
                reads("exportMetrics -c $CLUSTER -f $FILES/out", "\"topicSize\": ?2")
                        .failingOnJavaIn4()
                        .without("cpuNum")
                        .masking("((?:Size|Tps|Ratio)\": ?\"?)\\d+\\.[\\dE-]+"));
    }

    private static List<Step> changing() {
        return List.of(
                changes("updateTopic -c $CLUSTER -t Fresh -r 2 -w 3" + in5(" -a +message.type=FIFO"), "success"),
                reads("topicRoute -t Fresh", "\"writeQueueNums\":3"),
                changes("updateTopicPerm -c $CLUSTER -t Fresh -p 4", "from 6 to 4"),
                reads("topicRoute -t Fresh", "\"perm\":4"),
                changes("updateTopicList -b $ADDRESS -f $FILES/topics.json", "success"),
                changes("updateSubGroup -c $CLUSTER -g Fresh -r 5 -s false", "success"),
                changes("updateSubGroupList -b $ADDRESS -f $FILES/groups.json", "success"),
                reads("exportMetadata -b $ADDRESS -t -f $FILES/out", "Fresh").without("counter"),
                reads("exportMetadata -b $ADDRESS -g -f $FILES/out", "Fresh"),
                changes("deleteTopic -c $CLUSTER -t Fresh", "success"),
                reads("topicRoute -t Fresh", "CODE: 17").masking("(DESC: ).*(\n.*http.*)*"),
                changes("deleteSubGroup -b $ADDRESS -g Fresh -r true", "success"),
                reads("exportMetadata -b $ADDRESS -g -f $FILES/out", "^(?s)(?!.*Fresh).*Late"),
                changes("setConsumeMode -b $ADDRESS -t Orders -g Copy -m POP -q 2", "success"),
                changes("cloneGroupOffset -s Late -d Copy -t Orders", "success"),
                reads("consumerProgress -g Copy", "Diff Total: 3").masking(RATES),
                changes("resetOffsetByTime -g Late -t Orders -s 1", "\\$BROKER 1 0"),
                reads("consumerProgress -g Late", "Diff Total: 7").masking(RATES),
                changes("skipAccumulatedMessage -g Late -t Orders", "\\$BROKER 0 4"),
                reads("consumerProgress -g Late", "Diff Total: 0").masking(RATES),
                changes("queryMsgById -i $NEWS_ID -g Live -d $CLIENT" + in5(" -t News"), "CR_SUCCESS")
                        .masking("(spentTimeMills=)\\d+"),
                changes("sendMessage -t Orders -p late -k key9 -c red -b $BROKER -i 1", "SEND_OK"),
                changes("sendMsgStatus -b $BROKER -c 2", "SEND_OK").masking("(rt=)\\d+"),
                changes("checkMsgSendRT -t Orders -a 2", "\\$BROKER 1 true").masking("(true |RT: )[\\d.]+"),
                changes("clusterRT -a 2 -c $CLUSTER", "\\s2\\s+0\\s*\n").endless().masking(RATES),
                changes("updateKvConfig -s space -k key -v value", "success"),
                changes("deleteKvConfig -s space -k key", "success"),
                changes("updateOrderConf -m put -t Orders -v $BROKER:2", "success"),
                reads("updateOrderConf -m get -t Orders", "orderConf=\\[\\$BROKER:2]"),
                changes("updateOrderConf -m delete -t Orders", "success"),
                changes("updateNamesrvConfig -k orderMessageEnable -v true", "success"),
                reads("getNamesrvConfig", "orderMessageEnable = true").only("orderMessageEnable"),
                changes("wipeWritePerm -b $BROKER", "OK, \\d+").masking("(OK, )\\d+"),
                changes("addWritePerm -b $BROKER", "OK, \\d+").masking("(OK, )\\d+"),
                changes("updateColdDataFlowCtrGroupConfig -b $ADDRESS -g Late -v 4096", "success"),
                reads("getColdDataFlowCtrInfo -b $ADDRESS", "\"Late\": ?4096"),
                changes("removeColdDataFlowCtrGroupConfig -b $ADDRESS -g Late", "success"),
                reads("getColdDataFlowCtrInfo -b $ADDRESS", "\"configTable\": ?\\{\\s*}"),
                changes("setCommitLogReadAheadMode -b $ADDRESS -m 0", "success"),
                changes("updateStaticTopic -t Fixed -b $BROKER -qn 2", "new mapping").masking("(/)Fixed-.*"),
                reads("topicRoute -t Fixed", "currIdMap"),
                changes("remappingStaticTopic -t Fixed -b $BROKER", "old mapping").masking("(/)Fixed-.*"),
                changes("cleanExpiredCQ -b $ADDRESS", "success"),
                changes("cleanUnusedTopic -b $ADDRESS", "success"),
                changes("deleteExpiredCommitLog -b $ADDRESS", "success"),
                reads("topicStatus -t Orders", "\\$BROKER 0 0 5 <time>").masking(RATES),
                changes("updateBrokerConfig -b $ADDRESS -k brokerPermission -v 4", "success"),
                reads("topicRoute -t Orders", "\"perm\":4"),
                reads("getBrokerConfig -b $ADDRESS", "brokerPermission = 4").only("brokerPermission"));
    }

    private static List<Step> guarding() {
        String policy = " -b $ADDRESS -s User:clerk -r Topic:Orders*,Group:Late -a Pub,Sub";
        return List.of(
                changes("createUser -b $ADDRESS -u clerk -p clerk-secret -t Normal", "success"),
                changes("createUser -b $ADDRESS -u clerk -p clerk-secret", "CODE: 16").masking("(DESC: ).*"),
                reads("getUser -b $ADDRESS -u clerk", "clerk .*Normal enable"),
                changes("createAcl" + policy + " -d Allow -i 10.0.0.0/8", "success"),
                reads("getAcl -b $ADDRESS -s User:clerk", "Topic:Orders\\* .*10.0.0.0/8.* Allow"),
                changes("updateAcl" + policy + " -d Deny", "success"),
                changes("deleteAcl -b $ADDRESS -s User:clerk -r Group:Late", "success"),
                changes("copyAcl -f $ADDRESS -t $ADDRESS", "User:clerk.*success"),
                reads("listAcl -b $ADDRESS", "^(?s)(?!.*Group:Late).*Topic:Orders.* Deny"),
                changes("updateUser -b $ADDRESS -u clerk -s disable", "success"),
                changes("copyUser -f $ADDRESS -t $ADDRESS -u clerk", "clerk.*success"),
                reads("listUser -b $ADDRESS", "clerk .*Normal disable"),
                changes("deleteUser -b $ADDRESS -u clerk", "success"),
                reads("listUser -b $ADDRESS", "^(?s)(?!.*clerk).*operator"),
                changes("updateAclConfig -b $ADDRESS -a bookkeeper -s clerk-secret -t Orders=PUB", "success")
                        .masking("(Config@)\\w+"),
                changes("updateGlobalWhiteAddr -b $ADDRESS -g 10.0.0.*", "success"),
                changes("deleteAclConfig -b $ADDRESS -a bookkeeper", "success"),
                reads("clusterAclConfigVersion -b $ADDRESS", "plain_acl.yml 3 "));
    }

    private static List<Step> controlling() {
        String group = " -a $CONTROLLER -c $CLUSTER -bn $BROKER";
        String offsets = "((?:Offset=|MaxOffset ))[1-9]\\d*";
        return List.of(
                reads("getControllerMetaData -a $CONTROLLER", "#ControllerLeaderAddress \\$CONTROLLER"),
                reads("getSyncStateSet -a $CONTROLLER -c $CLUSTER", "(?s)#SyncStateSetNums 2.*NotInSync.*brokerId=3")
                        .masking(SET_EPOCH),
                reads("haStatus -b $ADDRESS", "#InSyncSlaveNum 1")
                        .masking(offsets)
                        .masking("(<address> |OK )\\d+")
                        .masking(RATES),
                changes("electMaster" + group + " -b 3", "CODE: 20").masking("(DESC: ).*"),
                changes("electMaster" + group + " -b 2", "#BrokerMasterAddr \\$SECOND").masking(SET_EPOCH),
                reads("getSyncStateSet -a $CONTROLLER -b $BROKER", "(?s)#MasterEpoch 2.*#SyncStateSetNums 2")
                        .masking(SET_EPOCH),
                reads("getBrokerEpoch -b $BROKER", "(?s)(epoch=2.*){2}").masking(offsets),
                reads("haStatus -b $ADDRESS", "#LastReadTime").masking(offsets).masking(RATES),
                changes("updateControllerConfig -a $CONTROLLER -k enableElectUncleanMaster -v true", "success"),
                reads("getControllerConfig -a $CONTROLLER", "enableElectUncleanMaster = true")
                        .onSharedKeys()
                        .without("^(listenPort|kvConfigPath|controllerStorePath)"),
                changes("cleanBrokerMetadata" + group + " -b 1", "CODE: 20").masking("(DESC: ).*"),
                changes("cleanBrokerMetadata" + group + " -b 3", "success"),
                reads("getSyncStateSet -a $CONTROLLER -b $BROKER", "^(?s)(?!.*brokerId=3).*brokerId=2")
                        .masking(SET_EPOCH));
    }

    private static String in5(String options) {
        return Mqadmin.is5() ? options : "";
    }

    /** Those that this release has. */
    private static List<Step> applicable(List<List<Step>> lists) throws Exception {
        List<String> commands = Mqadmin.commands();
        return lists.stream()
                .flatMap(List::stream)
                .filter(step -> commands.contains(step.command()) && (Mqadmin.is5() || !step.line().contains("Fixed")))
                .toList();
    }

    @TestFactory
    Stream<DynamicTest> eachCommandPrintsTheSameForBoth() throws Exception {
        return comparisons(List.of(looking(), changing()), java, ours);
    }

    @TestFactory
    Stream<DynamicTest> eachAccountCommandPrintsTheSameForBoth() throws Exception {
        // Java 5.5.1 has no ACL 1.0.
        Site guardedJava = Site.guarded(Mqadmin.is5() ? "5.5.1" : "4.9.7");
        Site guardedOurs = Site.guarded("ours");
        return comparisons(List.of(guarding()), guardedJava, guardedOurs)
                .onClose(guardedJava::close)
                .onClose(guardedOurs::close);
    }

    @TestFactory
    Stream<DynamicTest> eachControllerCommandPrintsTheSameForBoth() throws Exception {
        if (!Mqadmin.is5()) {
            return Stream.empty();
        }
        Site controlledJava = Site.controlled("5.5.1");
        Site controlledOurs = Site.controlled("ours");
        return comparisons(List.of(controlling()), controlledJava, controlledOurs)
                .onClose(controlledJava::close)
                .onClose(controlledOurs::close);
    }

    private static Stream<DynamicTest> comparisons(List<List<Step>> steps, Site java, Site ours) throws Exception {
        Map<String, String> table = documentedCommands();
        return applicable(steps).stream()
                .map(step -> dynamicTest(step.line(), () -> compare(step, java, ours, table.get(step.command()))));
    }

    private static void compare(Step step, Site java, Site ours, String documentedRequests) throws Exception {
        var last = new ArrayList<Mqadmin.Outcome>();
        Callable<Boolean> agree = () -> {
            last.clear();
            last.addAll(List.of(step.runAt(java), step.runAt(ours)));
            return step.accepts(last.get(0).printed(), last.get(1).printed());
        };
        boolean agreed = step.isRepeatable() ? Await.happens(agree) : agree.call();
        assertTrue(agreed, () -> "Java:\n%s\nours:\n%s".formatted(last.get(0).printed(), last.get(1).printed()));

        var undocumented = new TreeSet<>(last.get(1).requests());
        undocumented.removeAll(BACKGROUND);
        undocumented.removeIf(code -> Arrays.asList(documentedRequests.split(", ")).contains(code.toString()));
        assertEquals(Set.of(), undocumented, "requests that the table lacks for " + step.command());
    }

    @Test
    void theDocsListEveryCommandAndShowRequestsForExactlyThoseThatAreCompared() throws Exception {
        Map<String, String> table = documentedCommands();
        Set<String> compared = applicable(List.of(looking(), changing(), guarding(), controlling())).stream()
                .map(Step::command)
                .collect(toSet());
        for (String command : Mqadmin.commands()) {
            assertTrue(table.containsKey(command), command + " is not in the table");
            assertEquals(compared.contains(command), table.get(command).matches("[\\d, ]+"), command);
        }
    }

    /** The second column of docs/compatibility.md, by each command in the first. */
    private static Map<String, String> documentedCommands() throws Exception {
        String page = Files.readString(Path.of(System.getProperty("compat.repository"), "docs/compatibility.md"));
        String section = page.split("\n## mqadmin\n")[1].split("\n## ")[0];
        var table = new TreeMap<String, String>();
        section.lines().filter(row -> row.startsWith("| `")).map(row -> row.split("\\|")).forEach(cells ->
                Pattern.compile("`(\\w+)`").matcher(cells[1]).results()
                        .forEach(name -> table.put(name.group(1), cells[2].strip())));
        return table;
    }
}
