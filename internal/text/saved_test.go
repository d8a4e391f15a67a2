package text_test

import (
	"testing"

	"postern/internal/text"
	"postern/test/want"
)

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	for saved, plain := range map[string]string{
		"":                                     "",
		"\ufeff":                               "",
		"é\n":                                  "é\n",
		"\ufeffé\r\n":                          "é\n",
		"\ufeff\ufeffé\n":                      "é\n",
		"\xff\xfe\xe9\x00\r\x00\n\x00":         "é\n",
		"\xfe\xff\x00\xe9\x00\r\x00\n":         "é\n",
		"\xff\xfe\xff\xfe\xe9\x00\r\x00\n\x00": "é\n",
		"a\ufeff\r":                            "a\ufeff\r",
		"\xff":                                 "\xff",
		"\ufeff\xff":                           "\xff",
	} {
		want.Equal(t, string(text.Clean([]byte(saved))), plain)
	}
}
