"""A sandbox's image and its limits, given as arguments."""

import pytest

from murmur import ImageInfo, MurError
from tests.api.conftest import local_only, recorded
from tests.contract.conftest import ENGINES
from tests.prepare import TEST_IMAGE

DOCKERFILE = f"""FROM {TEST_IMAGE}
COPY kept /workspace/kept
USER nobody
WORKDIR /workspace
ENTRYPOINT ["env", "A=1"]
"""


@pytest.mark.parametrize("engine", ["docker"])
def test_a_dockerfile_takes_the_place_of_the_manifests_image_and_can_be_worked_in(in_project, open_box):
    in_project.write("task/Dockerfile", DOCKERFILE)
    in_project.write("task/kept", "from the image")
    in_project.write("murmur.yaml", {"name": "a", "version": "1", "sandbox": {"image": "unused", "user": "root"}})
    box = open_box(dockerfile="task/Dockerfile", manifest=".", in_image=True)
    name = recorded(box).event("session_start")["image"]
    assert box.image_info() == ImageInfo(name, "nobody", "/workspace", ["env", "A=1"])
    assert box.exec("whoami; echo ${A-unset}; cat /workspace/kept").stdout == "root\nunset\nfrom the image"
    assert open_box(dockerfile="task/Dockerfile").exec("test -e /workspace/kept").exit_code == 1


@pytest.mark.parametrize("engine", [ENGINES[0], ENGINES[2], "docker-served"], indirect=True)
def test_in_the_image_paths_are_from_the_root_and_there_is_no_folder_to_fork(open_box):
    box = open_box(user="root", in_image=True)
    box.write_file("srv/a", "written")
    assert box.exec("pwd; cat /srv/a; grep -E ' /(tmp|workspace) ' /proc/mounts").stdout == "/\nwritten"
    with pytest.raises(MurError, match="no working folder to fork"):
        box.fork()
    box.close()
    assert recorded(box).event("session_end")["exit_status"] == "ok"


def test_what_an_image_does_not_say_is_none(box):
    image = box.image_info()
    assert (image.name, image.entrypoint) == (recorded(box).event("session_start")["image"], None)


@local_only
def test_each_limit_that_is_given_overrides_the_manifests(in_project, open_box):
    resources = {"max_open_files": 100, "cpu_seconds": 50}
    in_project.write("murmur.yaml", {"name": "a", "version": "1", "capabilities": {"resources": resources}})
    box = open_box(manifest=".", resources={"max_open_files": 200})
    assert box.exec("ulimit -n; ulimit -t").stdout.split() == ["200", "50"]


def test_a_user_that_the_sandbox_cannot_have_is_an_error_with_a_code_of_its_own(box):
    with pytest.raises(MurError) as raised:
        box.exec("true", user="ann")
    assert raised.value.code == "E-API-003"
