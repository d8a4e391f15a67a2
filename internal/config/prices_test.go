package config

import (
	"testing"

	"github.com/spf13/pflag"

	"postern/test/want"
)

func TestAModelGetsTheClosestPrice(t *testing.T) {
	var o Options
	want.NoError(t, o.readYAML([]byte(`prices:
  "m-*": {input: 1, output: 2}
  "m-large*": {input: 3, output: 4, cache_read: 0}
  m-large-1: {input: 5, output: 6, cache_write: 7.5}`), &pflag.FlagSet{}))
	for model, price := range map[string]Price{"m-small": {1, 2, 1, 1}, "m-large-10": {3, 4, 0, 3}, "m-large-1": {5, 6, 5, 7.5}, "other": {}} {
		got, found := o.Serve.Prices.Of(model)
		want.Equal(t, got, price)
		want.Equal(t, found, model != "other")
	}
}

func TestAPriceThatCannotBeMeantIsRefused(t *testing.T) {
	for text, hint := range map[string]string{
		"m: {input: 1}": "both", "m: {input: $1, output: 1}": "plain number", "m: {input: NaN, output: 1}": "plain number",
		"m: {input: -1, output: 1}": "plain number", "m*x: {input: 1, output: 1}": "star",
	} {
		err := new(Options).readYAML([]byte("prices:\n  "+text), &pflag.FlagSet{})
		if err == nil {
			t.Fatal(text, "was read")
		}
		want.Has(t, err.Error(), hint)
	}
}
