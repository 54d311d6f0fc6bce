package shop;

import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.util.Arrays;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.stereotype.Component;

/** Sends an order and a String with Spring's defaults, and prints whether what comes back is the same. */
@SpringBootApplication
public class Shop {
  public enum Status { NEW, PAID }

  public record Order(long id, Long small, int count, double weight, boolean gift, BigDecimal amount, BigDecimal fee,
      BigInteger serial, String customer, String note, Status status, UUID token, byte[] seal, Date created,
      Instant paidAt, LocalDate day, LocalDateTime local, List<Long> items, Map<String, BigDecimal> taxes) {
    List<Object> values() {
      return Arrays.asList(id, small, count, weight, gift, amount.stripTrailingZeros(), fee.stripTrailingZeros(), serial,
          customer, note, status, token, Arrays.toString(seal), created, paidAt, day, local, items, taxes);
    }
  }

  static final Order ORDER = new Order(1874512345678901249L, 42L, 3, 0.1, true, new BigDecimal("12345678901234567.89"),
      new BigDecimal("0.10"), new BigInteger("123456789012345678901234567890"), "张伟 🚀", null, Status.PAID,
      UUID.fromString("123e4567-e89b-12d3-a456-426614174000"), new byte[] {0, -1, 7}, new Date(1767323045678L),
      Instant.ofEpochMilli(1767323045678L), LocalDate.of(2026, 1, 2), LocalDateTime.of(2026, 1, 2, 3, 4, 5),
      List.of(Long.MAX_VALUE, Long.MIN_VALUE, 0L), Map.of("增值税", new BigDecimal("0.13")));
  static final String NOTE = "你好, \"world\"";

  @Component
  @RocketMQMessageListener(topic = "orders-back", consumerGroup = "spring-orders")
  public static class Orders implements RocketMQListener<Order> {
    public void onMessage(Order order) {
      System.out.println("order: " + (order.values().equals(ORDER.values()) ? "same" : order.values()));
    }
  }

  @Component
  @RocketMQMessageListener(topic = "notes-back", consumerGroup = "spring-notes")
  public static class Notes implements RocketMQListener<String> {
    public void onMessage(String note) {
      System.out.println("note: " + (note.equals(NOTE) ? "same" : note));
    }
  }

  public static void main(String[] args) {
    RocketMQTemplate template = SpringApplication.run(Shop.class, args).getBean(RocketMQTemplate.class);
    template.convertAndSend("orders", ORDER);
    template.convertAndSend("notes", NOTE);
  }
}
