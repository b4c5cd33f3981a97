package refold;

/**
 * A job that refold cannot take. The message completes "The job runs on the local runner, since".
 */
final class Declined extends RuntimeException {
  private static final long serialVersionUID = 1;

  Declined(String reason) {
    super(reason);
  }
}
