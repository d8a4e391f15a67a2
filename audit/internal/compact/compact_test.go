package compact_test

import (
	"encoding/json"
	"strings"
	"testing"

	"postern/audit/internal/compact"
	"postern/test/want"
)

func accepts(object string) bool {
	return compact.Members([]byte(object), func(_, _ []byte) bool { return true })
}

var objects = map[string]bool{
	`{"a":[1,-0.5,true,null,{}],"b":"\u00e9\\"}`:                            true,
	`{"a":` + strings.Repeat("[", 32) + "1" + strings.Repeat("]", 32) + "}": true,
	`{"a":` + strings.Repeat("[", 33) + "1" + strings.Repeat("]", 33) + "}": false,
	`{"a": 1}`: false, `{"\u0061":1}`: false, `{"a":01}`: false, `{"a":-}`: false, `{"a":[1,]}`: false, `{"a":1}}`: false,
	`{"a":"\u00g9"}`: false, "{\"a\":\"eight by\n\"}": false, `{"a":"\`: false,
}

func TestOnlyTheFormThatPosternWritesIsAccepted(t *testing.T) {
	for object, accepted := range objects {
		if accepts(object) != accepted {
			t.Errorf("%s: accepted should be %v", object, accepted)
		}
	}
}

func FuzzWhatIsAcceptedIsValidJSON(f *testing.F) {
	for object := range objects {
		f.Add(object)
	}
	f.Fuzz(func(t *testing.T, object string) {
		want.Equal(t, accepts(object) && !json.Valid([]byte(object)), false)
	})
}
