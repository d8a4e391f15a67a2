package audit

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"postern/audit/internal/disk"
	"postern/internal/text"
)

const maxKeyFile = 64 << 10

// HostKey returns the public half of the signing key in file, which it makes if
// there is none yet.
func HostKey(file string) (ed25519.PublicKey, error) {
	key, err := loadOrMakeKey(file)
	if err != nil {
		return nil, err
	}
	return publicKey(key), nil
}

func publicKey(key ed25519.PrivateKey) ed25519.PublicKey {
	return ed25519.PublicKey(key[ed25519.SeedSize:])
}

func loadOrMakeKey(file string) (ed25519.PrivateKey, error) {
	key, err := loadKey(file)
	if !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	// Of several processes that race to make the key, one link succeeds.
	if err := makeKey(file); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("cannot make the audit signing key: %w", err)
	}
	return loadKey(file)
}

func makeKey(file string) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if err := disk.Publish(file, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), os.Link); err != nil {
		return err
	}
	return disk.Sync(filepath.Dir(file))
}

func loadKey(file string) (ed25519.PrivateKey, error) {
	content, err := disk.ReadFile(file, maxKeyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the audit signing key: %w", err)
	}
	if block, _ := pem.Decode(text.Decode(content)); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s is not an Ed25519 private key in PEM form: restore it, or move it away to get a new key", file)
}

// checkKeyOutside refuses a key that would travel with a copy of the folder.
func checkKeyOutside(keyFile, dir string) error {
	folder, err := os.Stat(dir)
	if err != nil {
		return err
	}
	path, err := filepath.Abs(keyFile)
	if err != nil {
		return err
	}
	// The key may not exist yet: resolve links in as much of its path as does.
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
			break
		}
	}
	for ; ; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, folder) {
			return fmt.Errorf("the audit folder %s would hold the private key %s: choose a folder of its own", dir, keyFile)
		}
		if path == filepath.Dir(path) {
			return nil
		}
	}
}
