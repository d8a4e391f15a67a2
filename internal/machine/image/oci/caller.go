package oci

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"postern/internal/machine/image"
)

// A Scope is a registry, or the repositories below one path of it, as HOST[:PORT]/[PATH/].
type Scope string

// ParseScope also takes a URL.
func ParseScope(text string) (Scope, error) {
	text = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "https://")
	host, path, _ := strings.Cut(strings.TrimRight(text, "/*")+"/", "/")
	probe, err := name.NewRepository(host+"/"+path+"a/b", name.StrictValidation)
	if err != nil || strings.Contains(host, "*") {
		return "", errors.New("write HOST[:PORT] or HOST/PATH, such as docker.io/library, with no tag or pattern")
	}
	return Scope(probe.RegistryStr() + "/" + path), nil
}

// A Request is for an image that someone other than the operator chose.
type Request struct {
	Ref                string
	Username, Password string
}

// Check refuses an image outside scopes.
func (r Request) Check(scopes []Scope) error {
	_, err := r.admit(scopes)
	return err
}

func (r Request) admit(scopes []Scope) (name.Reference, error) {
	ref, err := name.ParseReference(r.Ref)
	if err != nil {
		return nil, fmt.Errorf("%.200q names no image: write HOST/NAME:TAG", r.Ref)
	}
	repository := ref.Context().Name() + "/"
	// A registry could resolve these, and so leave the path.
	if strings.Contains(repository, "/./") || strings.Contains(repository, "/../") || strings.Contains(repository, "//") {
		return nil, fmt.Errorf("%.200q names no image: a part of its path is empty or only dots", r.Ref)
	}
	if !slices.ContainsFunc(scopes, func(s Scope) bool { return strings.HasPrefix(strings.ToLower(repository), string(s)) }) {
		return nil, fmt.Errorf("the image %s is from no registry that this server lists: its operator can add --image-registry %s", r.Ref, ref.Context().Name())
	}
	return ref, nil
}

// PullTo makes dir an image folder of up to maxBytes. It uses none of the host's logins.
func (r Request) PullTo(ctx context.Context, dir string, scopes []Scope, transport http.RoundTripper, maxBytes int64) (image.Image, error) {
	ref, err := r.admit(scopes)
	if err != nil {
		return image.Image{}, err
	}
	login := authn.Anonymous
	if r.Username != "" {
		login = &authn.Basic{Username: r.Username, Password: r.Password}
	}
	found, err := remote.Image(ref, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuth(login), remote.WithTransport(transport))
	if err == nil {
		err = checkManifest(found)
	}
	if err != nil {
		return image.Image{}, fmt.Errorf("cannot pull %s: %w", r.Ref, err)
	}
	return withTree(ctx, found, r.Ref, func(tree image.Tree) (image.Image, error) {
		tree.MaxBytes = maxBytes
		return tree.WriteTo(dir)
	})
}

// checkManifest keeps an image's publisher from sending the server to another host, or filling its memory.
func checkManifest(found v1.Image) error {
	const maxConfig, maxLayers = 8 << 20, 512
	manifest, err := found.Manifest()
	if err != nil {
		return err
	}
	if manifest.Config.Size < 0 || manifest.Config.Size > maxConfig || len(manifest.Layers) > maxLayers {
		return fmt.Errorf("an image has at most %d layers and %d MiB of settings", maxLayers, maxConfig>>20)
	}
	for _, part := range append(slices.Clone(manifest.Layers), manifest.Config) {
		if len(part.URLs) > 0 {
			return fmt.Errorf("its part %s is kept outside the registry", part.Digest)
		}
	}
	return nil
}
