# The part of the network that each task is meant to have.
package postern.http

allow if {
	input.host == "docs.drill.example"
	input.method in {"GET", "HEAD"}
	startswith(input.path, "/pages/")
}
