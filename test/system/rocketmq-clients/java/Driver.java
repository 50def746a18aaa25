import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import com.alibaba.fastjson.serializer.SerializerFeature;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.*;

/** Answers each JSON line of the input, concurrently, with a line that has the same `id`. */
public final class Driver {
  interface Scenario {
    /** `name` is the scenario's own, for its topic and its group. */
    Object run(Clients clients, String name) throws Exception;
  }

  static final ExecutorService THREADS = Executors.newCachedThreadPool();
  static volatile TakeOver takeOver;
  static volatile FailOver failOver;

  public static void main(String[] args) throws Exception {
    PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    Mqadmin.captureOutput();
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = requests.readLine()) != null; ) {
      JSONObject request = JSON.parseObject(line);
      THREADS.execute(() -> {
        Object answer = Steps.facts("id", request.get("id"), "outcome", outcomeOf(() -> answer(request)));
        answers.println(JSON.toJSONString(answer, SerializerFeature.DisableCircularReferenceDetect));
      });
    }
    Runtime.getRuntime().halt(0);
  }

  static Object answer(JSONObject request) throws Exception {
    switch (request.getString("do")) {
      case "scenarios": return runScenarios(request);
      case "join": takeOver = new TakeOver(new Clients(request)); return true;
      case "leave-work": return takeOver.leaveWork(request.getString("leg"), request.getIntValue("delayLevel"));
      case "finish-work": return takeOver.finishWork(request.getString("leg"), request.getLongValue("stoppedAt"));
      case "before-kill": failOver = new FailOver(new Clients(request)); return failOver.beforeKill();
      case "after-kill": return failOver.afterKill();
      default: throw new IllegalArgumentException(request.toString());
    }
  }

  static Object runScenarios(JSONObject request) throws Exception {
    Map<String, Scenario> all = new HashMap<>();
    List.of(Sending.ALL, Consuming.ALL, Groups.ALL, Admin.ALL, Monitoring.ALL, Guards.ALL, Release.ALL)
        .forEach(all::putAll);
    try (Clients clients = new Clients(request)) {
      Map<String, Future<Object>> running = new TreeMap<>();
      all.forEach((name, scenario) ->
          running.put(name, THREADS.submit(() -> outcomeOf(() -> scenario.run(clients, Release.NAME + "-" + name)))));
      Map<String, Object> outcomes = new TreeMap<>();
      for (var each : running.entrySet()) outcomes.put(each.getKey(), each.getValue().get());
      return outcomes;
    }
  }

  static Object outcomeOf(Callable<Object> work) {
    try {
      return work.call();
    } catch (Throwable error) {
      StringWriter trace = new StringWriter();
      error.printStackTrace(new PrintWriter(trace));
      // Only the causes and the driver's own frames.
      return Map.of("error", trace.toString().replaceAll("\t(at (org|java|io)\\.|\\.\\.\\. ).*\n", ""));
    }
  }
}
