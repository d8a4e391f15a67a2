package source

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/bundle"

	"postern/internal/text"
)

const (
	manifestFile   = ".manifest"
	signaturesFile = ".signatures.json"
)

func isBundleFile(name string) bool { return name == manifestFile || name == signaturesFile }

func relative(name string) string { return strings.TrimPrefix(path.Clean("/"+name), "/") }

// Unpack reads a .tar.gz bundle in memory. Messages call it root.
func Unpack(root string, packed []byte) (*Tree, error) {
	tree := &Tree{Root: root, Files: map[string][]byte{}, packed: true}
	err := tree.unpack(packed)
	if _, ok := errors.AsType[*Error](err); err != nil && !ok {
		err = &Error{File: root, Err: fmt.Errorf("cannot read it as a .tar.gz bundle: %w", err)}
	}
	return tree, err
}

func (t *Tree) unpack(packed []byte) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	// The allowance above MaxBytes is for headers and padding.
	limited := io.LimitReader(unzipped, 2*MaxBytes)
	archive := tar.NewReader(limited)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// Only the end of the stream shows that it is whole.
			_, err = io.Copy(io.Discard, limited)
			return err
		} else if err != nil {
			return err
		}
		if err := errors.Join(t.count(0), t.count(int(min(header.Size, MaxBytes+1)))); err != nil {
			return err
		}
		name := relative(header.Name)
		switch _, twice := t.Files[name]; {
		case header.Typeflag == tar.TypeDir || header.Typeflag == tar.TypeXGlobalHeader:
			continue
		case header.Typeflag != tar.TypeReg:
			return fmt.Errorf("%q is a link or a special file", name)
		case twice:
			return fmt.Errorf("it holds %q twice", name)
		case name == "patch.json":
			return errors.New("it is a delta bundle: publish a whole one")
		case !isLoaded(name) && !isHidden(name):
			t.skip(name)
		}
		t.Files[name], err = io.ReadAll(archive)
		if err != nil {
			return err
		}
	}
}

// IsBundle tells a bundle from loose files.
func (t *Tree) IsBundle() bool {
	return t.packed || t.Files[manifestFile] != nil || t.Files[signaturesFile] != nil
}

// versions returns a function that says which files the manifest marks as old Rego.
func (t *Tree) versions() (func(name string) bool, error) {
	var manifest bundle.Manifest
	if content, ok := t.Files[manifestFile]; ok {
		if err := json.Unmarshal(text.Clean(content), &manifest); err != nil {
			return nil, &Error{File: t.Path(manifestFile), Err: err}
		}
	}
	return func(name string) bool {
		version, err := manifest.RegoVersionForFile("/" + name)
		return err == nil && version == ast.RegoV0
	}, nil
}

// Revision returns the manifest's, or "". A signature covers it.
func (t *Tree) Revision() string {
	var manifest bundle.Manifest
	if json.Unmarshal(text.Clean(t.Files[manifestFile]), &manifest) != nil {
		return ""
	}
	return manifest.Revision
}

// Digest covers the files but for their signature, which may differ each time that they are signed.
func (t *Tree) Digest() string {
	hash := sha256.New()
	for _, name := range t.Names() {
		if name != signaturesFile {
			fmt.Fprintf(hash, "%q %x\n", name, sha256.Sum256(t.Files[name]))
		}
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}

// Verify checks that the holder of the PEM public key signed exactly these files.
func (t *Tree) Verify(key []byte) error {
	if err := t.verify(key); err != nil {
		return &Error{File: t.Root, Err: fmt.Errorf("bad signature: %w", err)}
	}
	return nil
}

func (t *Tree) verify(key []byte) error {
	var signatures bundle.SignaturesConfig
	if json.Unmarshal(t.Files[signaturesFile], &signatures) != nil || len(signatures.Signatures) != 1 {
		return errors.New("the bundle is not signed: build it with opa build --signing-key")
	}
	config, err := keyConfig(key, signatures.Signatures[0])
	if err != nil {
		return err
	}
	keys := map[string]*bundle.KeyConfig{"postern": config}
	listed, err := (&bundle.DefaultVerifier{}).VerifyBundleSignature(signatures, bundle.NewVerificationConfig(keys, "postern", "", nil))
	if err != nil {
		return err
	}
	signed := t.rebase(listed)
	for _, name := range t.Names() {
		if name == signaturesFile {
			continue
		}
		if err := bundle.VerifyBundleFile(name, *bytes.NewBuffer(t.Files[name]), signed); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(signed)) {
		if t.packed || isLoaded(name) && !isHidden(name) {
			return fmt.Errorf("%q was signed, but is missing", name)
		}
	}
	return nil
}

// rebase makes signed names relative to the tree. "opa sign DIR" puts DIR before each.
func (t *Tree) rebase(listed map[string]bundle.FileInfo) map[string]bundle.FileInfo {
	prefix := relative(filepath.ToSlash(t.Root)) + "/"
	for name := range listed {
		if t.packed || !strings.HasPrefix(relative(name), prefix) {
			prefix = ""
		}
	}
	signed := map[string]bundle.FileInfo{}
	for name, info := range listed {
		signed[strings.TrimPrefix(relative(name), prefix)] = info
	}
	return signed
}

// keyConfig lets the token choose only among the algorithms of the key's own
// family, so that a public key can never serve as an HMAC secret.
func keyConfig(key []byte, token string) (*bundle.KeyConfig, error) {
	block, _ := pem.Decode(bytes.TrimSpace(text.Clean(key)))
	if block == nil || block.Type != "PUBLIC KEY" {
		return nil, errors.New(`the key must be a PEM "PUBLIC KEY": make one with openssl pkey -in PRIVATE.pem -pubout`)
	}
	public, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key: %w", err)
	}
	var algorithms []string
	switch public.(type) {
	case *rsa.PublicKey:
		algorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"}
	case *ecdsa.PublicKey:
		algorithms = []string{"ES256", "ES384", "ES512"}
	default:
		return nil, errors.New("the key must be an RSA or ECDSA key")
	}
	var header struct{ Alg string }
	encoded, _, _ := strings.Cut(token, ".")
	decoded, _ := base64.RawURLEncoding.DecodeString(encoded)
	if json.Unmarshal(decoded, &header) != nil || !slices.Contains(algorithms, header.Alg) {
		return nil, fmt.Errorf("it uses the algorithm %.20q, but the key is for %s", header.Alg, strings.Join(algorithms, ", "))
	}
	return &bundle.KeyConfig{Key: string(pem.EncodeToMemory(block)), Algorithm: header.Alg}, nil
}
