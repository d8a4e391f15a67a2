# A research task: it reads a list of sites, with no credentials and little room to send anything.
package postern.http

import data.postern.lib.http

sites := {host | some host in data.research.sites}

allow if {
	http.read_only
	http.host_in(sites)
}

deny contains "the path is too long for an honest page" if count(input.raw_path) > 300

deny contains "the task has made its 5,000 requests" if input.usage.requests >= 5000

withhold contains name if some name in input.credentials
