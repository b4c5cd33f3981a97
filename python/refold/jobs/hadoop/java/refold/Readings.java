package refold;

import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.Collection;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.mapred.JobConf;

/**
 * The settings and classes of one side of a job, with a record of those that its tasks have read.
 */
final class Readings {
  /** In the place of a setting's name. */
  private static final String ALL = "*";

  final Set<String> settingsRead = ConcurrentHashMap.newKeySet();
  final Set<String> entriesRead = ConcurrentHashMap.newKeySet();
  final URLClassLoader loader;
  private final Properties settings = new Settings(settingsRead);

  Readings(Map<String, String> given, List<String> classPath) throws IOException {
    settings.putAll(given);
    var urls = new URL[classPath.size()];
    for (int at = 0; at < urls.length; at++) {
      urls[at] = new File(classPath.get(at)).toURI().toURL();
    }
    loader = new Loader(urls, entriesRead);
  }

  /** A new configuration. Its copies keep the record too, since they clone its properties. */
  JobConf conf() throws ReflectiveOperationException {
    var properties = Fields.named(Configuration.class, "properties");
    var resource = new Configuration(false);
    properties.set(resource, settings);
    var conf = new JobConf(false);
    // For a task that reloads it. While there are no properties, this reads none.
    properties.set(conf, null);
    conf.addResource(resource);
    properties.set(conf, settings.clone());
    conf.setClassLoader(loader);
    return conf;
  }

  /** Properties that note what is asked of them. */
  private static final class Settings extends Properties {
    private static final long serialVersionUID = 1;
    private final transient Set<String> read;

    Settings(Set<String> read) {
      this.read = read;
    }

    @Override
    public String getProperty(String name) {
      if (!Place.noteSetting(name) && !read.contains(name)) {
        read.add(name);
      }
      return super.getProperty(name);
    }

    private void noteAll() {
      // Each reader asks that way for the options with which to open a remote file.
      if (LocalFiles.isWithin("propagateOptions")) {
        return;
      }
      read.add(ALL);
      Place.PATH_SETTINGS.keySet().stream().filter(this::containsKey).forEach(Place::noteSetting);
    }

    @Override
    public Set<Map.Entry<Object, Object>> entrySet() {
      noteAll();
      return super.entrySet();
    }

    @Override
    public Set<Object> keySet() {
      noteAll();
      return super.keySet();
    }

    @Override
    public Enumeration<Object> keys() {
      noteAll();
      return super.keys();
    }

    @Override
    public Collection<Object> values() {
      noteAll();
      return super.values();
    }

    @Override
    public synchronized void forEach(BiConsumer<? super Object, ? super Object> action) {
      noteAll();
      super.forEach(action);
    }
  }

  /** A loader that notes the entries that it is asked for, be they there or not. */
  private static final class Loader extends URLClassLoader {
    private final Set<String> read;

    Loader(URL[] urls, Set<String> read) {
      super(urls, ClassLoader.getSystemClassLoader());
      this.read = read;
    }

    @Override
    protected Class<?> findClass(String name) throws ClassNotFoundException {
      read.add(name.replace('.', '/') + ".class");
      return super.findClass(name);
    }

    @Override
    public URL findResource(String name) {
      read.add(name);
      return super.findResource(name);
    }

    @Override
    public Enumeration<URL> findResources(String name) throws IOException {
      read.add(name);
      return super.findResources(name);
    }
  }
}
