package model

// counts holds the numbers of a usage object, by field.
type counts [numberFields]int64

func (c *counts) tokens() tokens {
	in := max(c[inputTotal]+c[toolInput], c[inputBesideCache]+c[cacheRead]+c[cacheWrite])
	out := c[output] + c[thoughts]
	if in == 0 {
		in = max(c[grandTotal]-out, 0)
	}
	read := min(max(c[cacheRead], c[cachedPart]), in)
	written := min(max(c[cacheWrite], c[writtenPart]), in-read)
	return tokens{
		fresh:      in - read - written,
		cacheRead:  read,
		cacheWrite: written,
		// Some servers count reasoning only in the total.
		out: max(out, c[grandTotal]-in),
	}
}

// A report is what a provider has said of one call's usage. Its numbers are running
// totals, and an event may repeat only some of them.
type report struct {
	counts counts
	// iterations sums Anthropic's usage.iterations. uncounted sums those of them
	// that the counts beside the list leave out.
	iterations, uncounted tokens
	// tokens is the most that has been reported.
	tokens tokens
}

func (r *report) addIteration(c *counts, isUncounted bool) {
	if r.iterations.total() > maxTokens {
		return
	}
	r.iterations = r.iterations.plus(c.tokens())
	if isUncounted {
		r.uncounted = r.uncounted.plus(c.tokens())
	}
}

// update is for the end of a usage object.
func (r *report) update() {
	r.tokens = r.counts.tokens().plus(r.uncounted).atLeast(r.iterations).atLeast(r.tokens)
}
