# A guardrail: whatever the policy under test allows, only the drill's own servers are in reach.
package postern.http

allow if {
	input.host in {"docs.drill.example", "files.drill.example"}
	input.port in {80, 443}
}
