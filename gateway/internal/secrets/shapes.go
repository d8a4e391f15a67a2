package secrets

import (
	"regexp"
	"strings"
	"sync"
)

const (
	// Unreadable is the kind of an archive whose content cannot be searched.
	Unreadable = "unreadable"
	privateKey = "private_key"
)

// A shape is a form of secret, or of a wrapper around some.
type shape struct {
	kind string
	// prefixes are how it can start. Each has at least four bytes.
	prefixes []string
	// isWord is set if a letter or digit before it makes it ordinary text.
	isWord bool
	// measure returns the length of the secret that starts text, or 0.
	measure func(text []byte) int
	// unwrap is set in place of measure. It returns how many bytes of text it has used.
	unwrap func(*inflater, []byte) int
}

// wordEnd keeps a short shape from matching inside random base64.
const wordEnd = `(?:$|[^\w+/-])`

// The tokens follow gitleaks' rules, with looser lengths where the prefix leaves no doubt.
var shapes = []*shape{
	{kind: privateKey, prefixes: []string{"BEGIN ", "BEGIN+"}, measure: measureArmoredKey},
	{kind: privateKey, prefixes: []string{"PuTTY-User-Key-File-"}, measure: measurePuTTYKey},
	{kind: privateKey, prefixes: []string{"openssh-key-v1\x00\x00\x00\x00"}, measure: measureRest},
	token(privateKey, "AGE-SECRET-KEY-1", `[0-9A-Z-]{74}`),
	token("anthropic_key", "sk-ant-", `sk-ant-[a-z]{3,6}\d\d-[\w-]{80,200}`),
	// In the scope of a signature, as in ID/20260101/..., the ID is public.
	token("aws_access_key", "AKIA ASIA ABIA ACCA", `([A-Z2-7]{20})(?:$|[^\w/%]|/\d{0,7}(?:\D|$))`).word(),
	token("github_token", "ghp_ gho_ ghu_ ghs_ ghr_", `gh._[0-9A-Za-z]{36,255}`),
	token("github_token", "github_pat_", `github_pat_\w{82}`),
	token("gitlab_token", "glpat-", `glpat-[\w-]{20,300}(?:\.[0-9a-z.]{9,12})?`),
	token("google_api_key", "AIza", `(AIza[\w-]{35})`+wordEnd).word(),
	token("huggingface_token", strings.Join(append(withEach("hf_", 'A', 'Z', ""), withEach("hf_", 'a', 'z', "")...), " "), `(hf_[A-Za-z]{34})`+wordEnd).word(),
	token("npm_token", "npm_", `npm_[0-9A-Za-z]{36}`),
	token("openai_key", "sk-proj- sk-svcacct- sk-admin-", `sk-[\w-]{20,100}T3BlbkFJ[\w-]{20,100}`),
	token("openai_key", "T3BlbkFJ", `T3BlbkFJ[\w-]{20,100}`),
	token("pypi_token", "pypi-AgEIcHlwaS5vcmc", `pypi-[\w-]{65,1000}`),
	token("slack_token", "xoxb- xoxp- xoxa- xoxr- xoxs- xoxo- xoxe-", `xox.-\d{1,14}-[0-9A-Za-z-]{18,250}`),
	token("slack_token", "xapp-", `xapp-\d-[0-9A-Z]+-\d+-[0-9A-Za-z]{16,250}`),
	token("slack_webhook", "hooks.slack.com/", `hooks\.slack\.com/(?:services|workflows|triggers)/[0-9A-Za-z+/]{43,80}`),
	token("stripe_key", "sk_live_ rk_live_ sk_test_ rk_test_ sk_prod_ rk_prod_", `.k_...._[0-9A-Za-z]{24,250}`).word(),

	{prefixes: withEach("\x1f\x8b\x08", 0, 0x1f, ""), unwrap: (*inflater).gzip},
	{prefixes: []string{"PK\x03\x04"}, unwrap: (*inflater).zipEntry},
	{prefixes: []string{"%1F%8B%08", "%1f%8b%08", "PK%03%04"}, unwrap: (*inflater).percentEncoded},
	{prefixes: []string{"PACK\x00\x00\x00\x02", "PACK\x00\x00\x00\x03"}, unwrap: (*inflater).gitPack},
	// These start xz, 7-Zip, RAR, zstd and bzip2 files.
	{prefixes: []string{"\xfd7zXZ\x00", "7z\xbc\xaf\x27\x1c", "Rar!\x1a\x07", "\x28\xb5\x2f\xfd"}, unwrap: (*inflater).unknown},
	{prefixes: withEach("BZh", '1', '9', "1AY&SY"), unwrap: (*inflater).unknown},
}

// maxToken is above the length of every token, and of a key's label and headers.
const maxToken = 1200

// token takes prefixes with spaces between them. If pattern has a group, that is the secret.
func token(kind, prefixes, pattern string) *shape {
	whole := lazily(`^(?:` + pattern + `)`)
	return &shape{kind: kind, prefixes: strings.Fields(prefixes), measure: func(text []byte) int {
		match := whole().FindSubmatchIndex(text[:min(len(text), maxToken)])
		if match == nil {
			return 0
		}
		return match[len(match)-1]
	}}
}

func (s *shape) word() *shape {
	s.isWord = true
	return s
}

// withEach puts each character from first to last between start and end.
func withEach(start string, first, last rune, end string) (prefixes []string) {
	for c := first; c <= last; c++ {
		prefixes = append(prefixes, start+string(c)+end)
	}
	return prefixes
}

// lazily spares the start of a program that searches nothing.
func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
