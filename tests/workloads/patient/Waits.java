import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

/** usage: java Waits future|monitor SECONDS. Main waits for a task that sleeps while it holds a monitor. */
public class Waits {
    public static void main(String[] arguments) throws Exception {
        Object monitor = new Object();
        CountDownLatch held = new CountDownLatch(1);
        ExecutorService pool = Executors.newSingleThreadExecutor();
        Future<String> task = pool.submit(() -> {
            synchronized (monitor) {
                held.countDown();
                Thread.sleep(1000 * Long.parseLong(arguments[1]));
            }
            return "result";
        });
        held.await();
        if (arguments[0].equals("monitor")) {
            synchronized (monitor) {
                System.out.println("entered");
            }
        }
        System.out.println(task.get(1, TimeUnit.HOURS));
        pool.shutdown();
    }
}
