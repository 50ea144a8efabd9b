import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import scheduler.Scheduler.ServerReply;
import scheduler.Scheduler.ServerRequest;
import scheduler.Scheduler.State;
import scheduler.Scheduler.Task;

/** Submits one task with Apache Kafka's own client, and waits until it is placed. */
public class Submit {
  private static final String CORRELATION = "kafka_correlationId";
  private static final Duration WAIT = Duration.ofSeconds(60);

  public static void main(String[] args) throws Exception {
    if (args.length != 3) {
      fail("Give the broker's HOST:PORT, the pool and the task's name.");
    }
    var task = Task.newBuilder().setName(args[2]);
    task.getRequestedResourceBuilder().setMilliCPU(500);
    task.getGpuBuilder().setCount(1);

    ServerReply reply = submit(args[0], "rackfit." + args[1], task.build());
    if (reply == null) {
      fail("It is not placed yet. Running this again is safe: the task is booked only once.");
    } else if (reply.getPlacementsCount() == 0) {
      fail(reply.getTask() + " is " + reply.getState() + ": " + reply.getError());
    }
    System.out.printf(
        "%s is on %s, cards %s%n",
        reply.getTask(), reply.getName(), reply.getPlacements(0).getGpusList());
  }

  /** The task's first reply that is not QUEUED, or null if none comes in time. */
  static ServerReply submit(String bootstrap, String pool, Task task) throws Exception {
    // Without read_committed, an aborted placement would be seen.
    Map<String, Object> reading =
        Map.of("bootstrap.servers", bootstrap, "isolation.level", "read_committed");
    Map<String, Object> writing = Map.of("bootstrap.servers", bootstrap);
    var bytes = new ByteArraySerializer();
    try (var consumer =
            new KafkaConsumer<>(reading, new StringDeserializer(), new ByteArrayDeserializer());
        var producer = new KafkaProducer<>(writing, bytes, bytes)) {
      // Find the end before sending, or the answer could come first.
      var replies = List.of(new TopicPartition(pool + ".replies", 0));
      consumer.assign(replies);
      consumer.endOffsets(replies).forEach(consumer::seek);

      var request = ServerRequest.newBuilder();
      request.getSpecBuilder().setTask(task);
      var sent =
          new ProducerRecord<byte[], byte[]>(pool + ".requests", request.build().toByteArray());
      byte[] correlation = UUID.randomUUID().toString().getBytes(UTF_8);
      sent.headers().add(CORRELATION, correlation);
      producer.send(sent).get();

      boolean answered = false;
      for (var deadline = Instant.now().plus(WAIT); Instant.now().isBefore(deadline); ) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          // The answer has our header. Later changes have only the task's name as their key.
          var header = record.headers().lastHeader(CORRELATION);
          answered |= header != null && Arrays.equals(header.value(), correlation);
          if (answered && task.getName().equals(record.key())) {
            var reply = ServerReply.parseFrom(record.value());
            if (reply.getState() != State.QUEUED) {
              return reply;
            }
            System.out.println(reply.getTask() + " waits: " + reply.getError());
          }
        }
      }
      return null;
    }
  }

  private static void fail(String message) {
    System.err.println(message);
    System.exit(1);
  }
}
