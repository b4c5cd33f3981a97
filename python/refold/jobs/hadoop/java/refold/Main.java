package refold;

import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.util.Arrays;
import org.apache.hadoop.util.RunJar;

/**
 * The driver's JVM. Its arguments are the two pipes to refold, the folder in which jobs are staged,
 * "jar" or "pig", and then the user's.
 */
public final class Main {
  static Wire wire;
  static String staging;

  private Main() {}

  public static void main(String[] arguments) throws Throwable {
    wire = new Wire(new FileInputStream(arguments[0]), new FileOutputStream(arguments[1]));
    staging = arguments[2];
    String[] users = Arrays.copyOfRange(arguments, 4, arguments.length);
    if (arguments[3].equals("pig")) {
      Pig.main(users);
    } else {
      LocalFiles.install();
      RunJar.main(users);
    }
  }
}
