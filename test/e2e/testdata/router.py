"""Builds a template with an upload through a router, and starts it."""

from e2b import Sandbox, Template

Template.build(Template(file_context_path=".").from_template("base").copy("tool.txt", "/tool.txt"), "tool")
sandbox = Sandbox.create("tool")
print(sandbox.files.read("/tool.txt"))
sandbox.kill()
