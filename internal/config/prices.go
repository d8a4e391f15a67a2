package config

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxPrice = 1e9

// A Price is what a million tokens of each kind cost.
type Price struct{ Input, Output, CacheRead, CacheWrite float64 }

// Prices are by a model's name, or by the start of names and a star.
type Prices map[string]Price

// Of returns the price of that very name, or else that of the longest start.
func (p Prices) Of(model string) (Price, bool) {
	price, found := p[model]
	for end := len(model); !found && end >= 0; end-- {
		price, found = p[model[:end]+"*"]
	}
	return price, found
}

func (o *Options) readPrices(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return at(node, errors.New("expected lines of the form MODEL: {input: PRICE, output: PRICE}"))
	}
	o.Serve.Prices = Prices{}
	for pair := range slices.Chunk(node.Content, 2) {
		model := pair[0].Value
		_, isListed := o.Serve.Prices[model]
		if isListed || strings.Contains(strings.TrimSuffix(model, "*"), "*") {
			return at(pair[0], errors.New("a model is listed once, and only the end of its name may be a star"))
		}
		price, err := readPrice(dealias(pair[1]))
		if err != nil {
			return err
		}
		o.Serve.Prices[model] = price
	}
	return nil
}

func readPrice(node *yaml.Node) (Price, error) {
	const unset = -1
	p := Price{unset, unset, unset, unset}
	err := keys{
		"input": scalars(one(&p.Input, parsePrice)), "output": scalars(one(&p.Output, parsePrice)),
		"cache-read": scalars(one(&p.CacheRead, parsePrice)), "cache-write": scalars(one(&p.CacheWrite, parsePrice)),
	}.read(node)
	if err != nil {
		return p, err
	}
	if p.Input == unset || p.Output == unset {
		return p, at(node, errors.New("a price needs both input and output"))
	}
	if p.CacheRead == unset {
		p.CacheRead = p.Input
	}
	if p.CacheWrite == unset {
		p.CacheWrite = p.Input
	}
	return p, nil
}

func parsePrice(text string) (float64, error) {
	price, err := strconv.ParseFloat(text, 64)
	if err == nil && price >= 0 && price <= maxPrice {
		return price, nil
	}
	return 0, errors.New("write the price of a million tokens as a plain number, such as 2.50")
}
