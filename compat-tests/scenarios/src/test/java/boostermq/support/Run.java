package boostermq.support;

import org.junit.platform.launcher.LauncherSession;
import org.junit.platform.launcher.LauncherSessionListener;

/** What happens once, before the first scenario and after the last. */
public final class Run implements LauncherSessionListener {
    @Override
    public void launcherSessionOpened(LauncherSession session) {
        // The clients read these as their classes load. By default each is 20 s.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "1000");
        System.setProperty("rocketmq.client.rebalance.lockInterval", "1000");
    }

    @Override
    public void launcherSessionClosed(LauncherSession session) {
        Shared.close();
    }
}
