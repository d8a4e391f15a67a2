"""Builds templates with the stock SDK, and prints what their sandboxes hold."""

import sys
from pathlib import Path

from e2b import BuildException, Sandbox, Template, wait_for_port
from e2b.template.main import TemplateClass

DOCKERFILE = """
FROM e2bdev/base
ENV PATH=/opt/tool/bin:$PATH GREETING=hello
COPY --chmod=755 tool.sh /opt/tool/bin/tool
COPY site /srv/site
WORKDIR /srv/site
RUN tool >made && curl -sf https://mirror.example/ >fetched && cp $SSL_CERT_FILE roots
USER tester
"""


def build(template: TemplateClass, name: str, skip_cache: bool = False) -> str:
    lines: list[str] = []
    try:
        Template.build(
            template,
            name,
            cpu_count=8,
            skip_cache=skip_cache,
            on_build_logs=lambda entry: lines.append(entry.message),
        )
    except BuildException as failure:
        lines.append(f"failed: {failure}")
    return "\n".join(lines)


def site() -> TemplateClass:
    return (
        Template(file_context_path=".")
        .from_dockerfile(DOCKERFILE)
        .set_start_cmd("python3 -m http.server 8000", wait_for_port(8000))
    )


def check_dockerfile() -> None:
    first = build(site(), "site")
    assert "less than it asked for" in first and "cached: " not in first, first
    assert "failed" not in first, first
    second = build(site(), "site:v2")
    assert "the steps run in" not in second and "failed" not in second, second

    sandbox = Sandbox.create("site:v2")
    script = """echo $(id -un) $PWD $(cat made fetched) $(curl -s localhost:8000/page)
        curl -s https://mirror.example/ https://task.example/
        echo "roots: $(grep -c BEGIN roots) $(grep -c BEGIN $SSL_CERT_FILE)"
        cmp -s roots $SSL_CERT_FILE || echo another CA"""
    print(sandbox.commands.run(script).stdout)
    print(sandbox.commands.run("sudo id -un", user="user").stdout)
    info = sandbox.get_info()
    assert (info.name, info.cpu_count) == ("site", 1), info
    sandbox.pause()
    sandbox.connect()
    again = sandbox.commands.run("echo $(id -un) $(curl -s localhost:8000/page)")
    print("after a pause:", again.stdout)
    sandbox.kill()

    Path("site/page").write_text("changed")
    third = build(site(), "site")
    assert "cached: step 4" in third and "cached: step 5" not in third, third
    assert [tag.tag for tag in Template.get_tags("site")] == ["default", "v2"]
    assert len(Template.list_builds("site").next_items()) == 3
    assert Template.list().next_items()[0].names == ["site"]
    assert Template.get_info("site").names == ["site"]

    child = Template().from_template("site:v2").run_cmd("cat page; curl -sf other.example")
    print(build(child, "child"))
    assert Template.exists("site") and not Template.exists("child")


def check_restart() -> None:
    sandbox = Sandbox.create("site")
    assert Template.delete("site") and not Template.exists("site")
    print(sandbox.commands.run("curl -s localhost:8000/page").stdout)
    sandbox.kill()


{"dockerfile": check_dockerfile, "restart": check_restart}[sys.argv[1]]()
