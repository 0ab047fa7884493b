"""What is in the package, and what it asks of the system."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BINARIES = ["_core.*.so", "libtensorkiln.so", "libtensorkiln_runtime.so"]
SYSTEM_LIBRARIES = r"(ld-linux-[\w-]+|lib(c|m|dl|rt|pthread|z|gcc_s|stdc\+\+))\.so\.\d"


def test_the_wheel_is_small_and_has_a_manylinux_tag(request):
    wheel = Path(request.config.option.install)
    if wheel.suffix != ".whl":
        pytest.skip("pip builds this one for itself")
    assert "-manylinux_2_" in wheel.name
    assert wheel.stat().st_size <= 30_000_000


@pytest.mark.parametrize("pattern", BINARIES)
def test_a_binary_needs_only_what_every_system_has(installed, pattern):
    (binary,) = installed.site.glob(f"tensorkiln/{pattern}")
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", installed.run("readelf", "--dynamic", binary))
    assert "libc.so.6" in needed
    assert {name for name in needed if not re.fullmatch(SYSTEM_LIBRARIES, name)} <= {"libtensorkiln.so"}


@pytest.mark.parametrize("pattern", BINARIES)
def test_what_is_bundled_is_hidden(installed, pattern):
    (binary,) = installed.site.glob(f"tensorkiln/{pattern}")
    symbols = installed.run("nm", "--dynamic", "--defined-only", "--just-symbols", binary).split()
    assert symbols
    assert [name for name in symbols if re.match(r"LLVM|XXH|ZSTD|_Z[A-Z]*(4llvm|3fmt)", name)] == []


def test_it_has_the_stubs_and_the_headers(installed):
    def files(folder, pattern):
        return {file.relative_to(folder) for file in folder.rglob(pattern)}

    package = installed.site / "tensorkiln"
    assert (package / "py.typed").is_file()
    assert files(package, "*.pyi") == files(ROOT / "python/tensorkiln", "*.pyi")
    assert files(package / "include", "*.h") == files(ROOT / "include", "*.h")


def test_it_has_the_licence_of_all_that_it_bundles(installed):
    notices = list(installed.site.glob("tensorkiln-*.dist-info/licenses/bundled/*"))
    names = {notice.stem for notice in notices if "copyright" in notice.read_text("utf-8").lower()}
    assert names == {"fmt", "llvm", "nanobind", "nlohmann-json", "protozero", "robin-map", "xxhash", "zstd"}


def test_pytorch_can_find_the_backend(installed):
    script = "import importlib.metadata as m; print(*m.entry_points(group='torch_dynamo_backends').names)"
    assert installed.run("python", "-c", script).split() == ["tensorkiln"]
