import static java.nio.charset.StandardCharsets.UTF_8;
import static software.amazon.awssdk.services.sqs.model.MessageSystemAttributeName.APPROXIMATE_RECEIVE_COUNT;
import static software.amazon.awssdk.services.sqs.model.QueueAttributeName.APPROXIMATE_NUMBER_OF_MESSAGES_NOT_VISIBLE;
import static software.amazon.awssdk.services.sqs.model.QueueAttributeName.FIFO_QUEUE;
import static software.amazon.awssdk.services.sqs.model.QueueAttributeName.VISIBILITY_TIMEOUT;

import java.net.URI;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;
import software.amazon.awssdk.core.SdkBytes;
import software.amazon.awssdk.services.sqs.SqsClient;
import software.amazon.awssdk.services.sqs.model.DeleteMessageBatchRequestEntry;
import software.amazon.awssdk.services.sqs.model.Message;
import software.amazon.awssdk.services.sqs.model.MessageAttributeValue;
import software.amazon.awssdk.services.sqs.model.MessageSystemAttributeName;
import software.amazon.awssdk.services.sqs.model.QueueAttributeName;
import software.amazon.awssdk.services.sqs.model.QueueDoesNotExistException;
import software.amazon.awssdk.services.sqs.model.SendMessageBatchRequestEntry;
import software.amazon.awssdk.services.sqs.model.SqsException;

/** The tour of ../expected.ts, with the Java SDK. It checks the MD5s of bodies and of attributes. */
public final class Tour {
  private static final String ENDPOINT = System.getenv("AWS_ENDPOINT_URL");
  private static final String BODY = "<a href=\"x\">&amp; é 日本 😀\r\n\t+%20 ]]></a>";
  private static final Map<String, MessageAttributeValue> ATTRIBUTES = Map.of(
      "text", MessageAttributeValue.builder().dataType("String").stringValue("é <&>").build(),
      "count", MessageAttributeValue.builder().dataType("Number.int").stringValue("42").build(),
      "bytes", MessageAttributeValue.builder().dataType("Binary")
          .binaryValue(SdkBytes.fromByteArray(new byte[] {0, 1, -1})).build());

  private static final SqsClient sqs = clientWith(System.getenv("AWS_SECRET_ACCESS_KEY"));

  public static void main(String[] args) {
    String plain = queues();
    oneMessage(plain);
    fifoBatches();
    errors(plain);
  }

  private static String queues() {
    String url = create("plain", Map.of(VISIBILITY_TIMEOUT, "600"));
    say("url", url.replace(ENDPOINT, ""));
    var listed = sqs.listQueues(call -> call.queueNamePrefix("java-p")).queueUrls();
    say("listed", words(listed.stream()).replace(ENDPOINT, ""));
    say("timeout", attribute(url, VISIBILITY_TIMEOUT));
    return url;
  }

  private static void oneMessage(String url) {
    var sent = sqs.sendMessage(call -> call.queueUrl(url).messageBody(BODY).messageAttributes(ATTRIBUTES));
    say("sent", sent.md5OfMessageBody(), sent.md5OfMessageAttributes());
    Message first = receive(url, 0).get(0);
    say("received", hex(first.body().getBytes(UTF_8)), first.md5OfMessageAttributes());
    new TreeMap<>(first.messageAttributes()).forEach((name, value) -> {
      byte[] bytes = value.binaryValue() == null ? value.stringValue().getBytes(UTF_8) : value.binaryValue().asByteArray();
      say("attribute", name, value.dataType(), hex(bytes));
    });
    sqs.changeMessageVisibility(call -> call.queueUrl(url).receiptHandle(first.receiptHandle()).visibilityTimeout(0));
    Message again = receive(url, 20).get(0);
    // Spring reads an id in this way.
    boolean isSame = UUID.fromString(again.messageId()).toString().equals(sent.messageId());
    say("again", again.attributes().get(APPROXIMATE_RECEIVE_COUNT), isSame ? "same" : "other");
    sqs.deleteMessage(call -> call.queueUrl(url).receiptHandle(again.receiptHandle()));
    say("in flight", attribute(url, APPROXIMATE_NUMBER_OF_MESSAGES_NOT_VISIBLE));
  }

  private static void fifoBatches() {
    String url = create("ordered.fifo", Map.of(FIFO_QUEUE, "true"));
    var entries = List.of(entry("e0", "one", "a"), entry("e1", "two", "b"), entry("e2", "repeat", "a"), entry("e3", "three", "c"));
    var sent = sqs.sendMessageBatch(call -> call.queueUrl(url).entries(entries));
    say("batch sent", words(sent.successful().stream().map(each -> each.id()).sorted()));
    List<Message> messages = receive(url, 0);
    say("batch received", words(messages.stream().map(Message::body)));
    var handles = new ArrayList<DeleteMessageBatchRequestEntry>();
    for (Message message : messages) handles.add(handle(message.body(), message.receiptHandle()));
    handles.add(handle("bad", "garbage"));
    var deleted = sqs.deleteMessageBatch(call -> call.queueUrl(url).entries(handles));
    say("batch deleted", words(deleted.successful().stream().map(each -> each.id()).sorted()));
    for (var each : deleted.failed()) say("batch failed", each.id(), each.code(), each.senderFault() ? "sender" : "server");
  }

  private static void errors(String url) {
    sqs.deleteQueue(call -> call.queueUrl(url));
    try {
      sqs.getQueueUrl(call -> call.queueName("java-plain"));
    } catch (QueueDoesNotExistException error) {
      say("missing", error.awsErrorDetails().errorCode(), String.valueOf(error.statusCode()));
    }
    try (SqsClient stranger = clientWith("wrong")) {
      stranger.listQueues();
    } catch (SqsException error) {
      say("wrong secret", error.awsErrorDetails().errorCode(), String.valueOf(error.statusCode()));
    }
  }

  private static SqsClient clientWith(String secret) {
    var key = AwsBasicCredentials.create(System.getenv("AWS_ACCESS_KEY_ID"), secret);
    return SqsClient.builder()
        .endpointOverride(URI.create(ENDPOINT))
        .credentialsProvider(StaticCredentialsProvider.create(key))
        .build();
  }

  private static String create(String name, Map<QueueAttributeName, String> attributes) {
    return sqs.createQueue(call -> call.queueName("java-" + name).attributes(attributes)).queueUrl();
  }

  private static String attribute(String url, QueueAttributeName name) {
    return sqs.getQueueAttributes(call -> call.queueUrl(url).attributeNames(name)).attributes().get(name);
  }

  private static List<Message> receive(String url, int waitSeconds) {
    return sqs.receiveMessage(call -> call.queueUrl(url).maxNumberOfMessages(10).waitTimeSeconds(waitSeconds)
        .messageAttributeNames("All").messageSystemAttributeNames(MessageSystemAttributeName.ALL)).messages();
  }

  private static SendMessageBatchRequestEntry entry(String id, String body, String key) {
    return SendMessageBatchRequestEntry.builder().id(id).messageBody(body).messageGroupId("g").messageDeduplicationId(key).build();
  }

  private static DeleteMessageBatchRequestEntry handle(String id, String handle) {
    return DeleteMessageBatchRequestEntry.builder().id(id).receiptHandle(handle).build();
  }

  private static String hex(byte[] bytes) {
    return HexFormat.of().formatHex(bytes);
  }

  private static String words(Stream<String> words) {
    return words.collect(Collectors.joining(" "));
  }

  private static void say(String... words) {
    System.out.println(String.join(" ", words));
  }
}
