"""The image `host`: this machine's programs work in it, and its secrets are not there."""

import os
import shlex
import shutil

import pytest

from tests.support.engines import require

FETCH = """
class Fetch {
    public static void main(String[] urls) throws Exception {
        for (var url : urls) System.out.write(new java.net.URL(url).openStream().readAllBytes());
        System.out.println(System.getProperty("mine") + " " + System.getProperty("user.home"));
    }
}
"""


@pytest.fixture(params=["docker", "bubblewrap"])
def project(project, request):
    project.use_engine(request.param)
    project.env["MURMUR_IMAGE"] = "host"
    return project


def test_maven_starts_and_chromium_loads_a_page_under_the_default_limits(project):
    for program in ("mvn", "chromium"):
        require(shutil.which(program, path="/usr/bin"), program)
    project.write("page.html", "<p id=x></p><script>x.textContent = 6 * 7</script>")
    offline = "--disable-background-networking --disable-component-update --no-first-run"
    browse = f"chromium --headless --no-sandbox --disable-gpu {offline} --dump-dom file:///workspace/page.html"
    done = project.mur("exec", "--workdir", ".", "sh", "-c", f"mvn -version && {browse}")
    assert "Apache Maven" in done.stdout, done.stderr
    assert ">42<" in done.stdout, done.stderr


@pytest.mark.parametrize("entry", ["listed.test:{}", "GET https://listed.test:{}/"], ids=["passed on", "opened"])
def test_java_uses_the_proxy_and_trusts_the_hosts_certificates(project, serve, tls, entry):
    require(shutil.which("javac", path="/usr/bin"), "javac")
    plain, secure = serve(), serve(tls=tls)
    project.write("Fetch.java", FETCH)
    session = project.commands(
        f"java Fetch.java http://any.wild.test:{plain.port}/ https://listed.test:{secure.port}/",
        arguments=["--workdir", "."],
        capabilities={"network": {"allow": [f"*.wild.test:{plain.port}", entry.format(secure.port)]}},
        sandbox={
            "hosts": dict.fromkeys(("any.wild.test", "listed.test"), "127.0.0.1"),
            "env": {"JAVA_TOOL_OPTIONS": "-Dmine=kept"},
        },
    )
    home = f"/workspace/.murmur/{session.id}/.capsule-home"
    assert session.stdouts == [f"hello\nhello\nkept {home}"], session.outputs


@pytest.mark.skipif(os.getuid() != 0, reason="only root can lay a folder over /etc")
def test_no_secret_of_etc_is_shown(project, tmp_path):
    project.use_engine("bubblewrap")  # Docker's daemon would not see this /etc
    public = ["maven/settings.xml", "pip.conf", "npmrc", "gitconfig", "environment", "ssl/private/key", "app/config"]
    private = ["java-99/management/jmxremote.password", "fonts/private/key", "ssl/certs/server.key", "vimrc"]
    for name in (*public, *private, "java-99/shown"):
        project.write(tmp_path / "upper" / name, "planted")
    for name in private:
        (tmp_path / "upper" / name.removesuffix("/key")).chmod(0o700)
    overlay = f"mount -t overlay overlay -o {shlex.quote(f'lowerdir={tmp_path}/upper:/etc')} /etc"
    project.launcher = ["unshare", "--mount", "sh", "-c", f'{overlay} && exec "$@"', "-", *project.launcher]
    done = project.mur("exec", "grep", "-rlx", "planted", "/etc")
    assert done.stdout.split() == ["/etc/java-99/shown"], done.stderr
