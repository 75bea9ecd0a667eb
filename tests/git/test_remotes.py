"""A remote keeps its URL where the policy reaches it."""

import subprocess

import pytest

from tests.support.git_server import git_server
from tests.support.packages import write_repository

TOKEN = "s3cret-0123456789"


def capsule(*allow, hosts=()):
    secrets = {"GIT_TOKEN": {"value": "${REAL}", "hosts": list(hosts)}} if hosts else {}
    sandbox = {"hosts": {"listed.test": "127.0.0.1"}, "secrets": secrets}
    return {"arguments": ["--workdir", "repo"], "capabilities": {"network": {"allow": list(allow)}}, "sandbox": sandbox}


@pytest.mark.parametrize("value", [TOKEN, f"x-access-token:{TOKEN}"], ids=["a token", "a user and a token"])
def test_a_plain_git_push_works_with_a_token_that_stays_outside(project, sh, serve, tls, tmp_path, value):
    write_repository(tmp_path / "git")
    url = f"https://listed.test:{serve(git_server(tmp_path / 'git', TOKEN), tls).port}/repo.git"
    sh(f"git clone -q {tmp_path}/git/repo.git repo; git -C repo remote set-url origin {url.replace('//', '//a:old@')}")
    project.env["REAL"] = value
    push = "git switch -qc agents; git commit -q --allow-empty -m Pushed; git push -qu origin agents; git fetch"
    session = project.commands(push, "git remote get-url origin", **capsule(f"{url}/**", hosts=["listed.test"]))
    assert (session.exit_codes[0], session.stdouts[1]) == (0, url), session.outputs
    assert (
        subprocess.check_output(["git", "log", "-1", "--format=%s", "agents"], cwd=tmp_path / "git/repo.git")
        == b"Pushed\n"
    )


def test_git_takes_the_first_secret_that_is_for_the_host_and_its_port(project):
    hosts = {"FIRST": ["listed.test:8443"], "SECOND": ["listed.test", "*.wild.test"], "THIRD": ["listed.test"]}
    secrets = {name: {"value": f"{name}-{TOKEN}", "hosts": each} for name, each in hosts.items()}
    wanted = {"listed.test:8443": "FIRST", "Listed.test": "SECOND", "a.wild.test": "SECOND", "notwild.test": ""}
    holder = """sed -n 's/^password=//p' | while read -r it; do env | grep -F -- "=$it" | cut -d= -f1; done"""
    session = project.commands(
        *(f"echo url=https://{host} | git credential fill | {holder}" for host in wanted),
        capabilities={"network": {"allow": ["listed.test", "*.wild.test"]}},
        sandbox={"secrets": secrets},
    )
    assert session.stdouts == list(wanted.values())


def test_each_kind_of_remote_gets_the_url_that_the_sandbox_can_use(project, sh):
    remotes = {
        "https://s3cret@web.test/a.git?token=s3cret": "https://web.test/a.git",
        "short:a.git": "https://web.test/team/a.git",
        "git@web.test:team/a.git": "https://web.test/team/a.git",
        "ssh://git@both.test/team/a.git": "https://both.test/team/a.git",
        "git@shell.test:team/a.git": "git@shell.test:team/a.git",
        "ssh://git:s3cret@shell.test:22/a.git": "ssh://git@shell.test:22/a.git",
        "http://web.test/a.git": "unreachable",
        "https://unlisted.test/s3cret.git": "unreachable",
        "/srv/s3cret.git": "unreachable",
        "ext::ssh s3cret": "unreachable",
    }
    added = "".join(f"git remote add r{index} '{url}';" for index, url in enumerate(remotes))
    sh(f"cd repo; git init -q; {added} git config --global url.https://s3cret@web.test/team/.insteadOf short:")
    project.env["REAL"] = TOKEN
    session = project.commands(
        "git remote | xargs -n1 git remote get-url",
        "grep -r s3cret .git /run/murmur",
        **capsule("https://web.test", "both.test", "shell.test:22", hosts=["both.test"]),
    )
    assert (session.stdouts[0].split(), session.stdouts[1]) == (list(remotes.values()), "")


def test_push_and_fetch_are_told_why_a_remote_cannot_be_reached(project, sh):
    sh("cd repo; git init -q; git commit -q --allow-empty -m a; git remote add origin git@unlisted.test:a.git")
    session = project.commands("git push origin main", "git fetch", **capsule())
    assert session.exit_codes == [128, 128]
    assert all("capabilities.network.allow does not reach unlisted.test" in each for each in session.outputs)


def test_a_repository_with_a_filter_can_fetch_but_not_push(project, sh, serve, tls, tmp_path):
    write_repository(tmp_path / "git")
    server = serve(git_server(tmp_path / "git", TOKEN), tls)
    url = f"https://listed.test:{server.port}/repo.git"
    sh(f"""
        git clone -q {tmp_path}/git/repo.git repo; cd repo; git remote set-url origin {url}
        echo '*.key filter=c' > .gitattributes; for to in clean smudge; do git config filter.c.$to rev; done
    """)
    project.env["REAL"] = TOKEN
    push = "echo secret > a.key; git add .; git commit -qm Key; git push origin HEAD:agents"
    session = project.commands("git fetch", push, **capsule(f"{url}/**", hosts=["listed.test"]))
    assert (session.exit_codes, "would go out raw" in session.outputs[1]) == ([0, 128], True)
    assert not any("receive-pack" in path for _, path in server.requests)
