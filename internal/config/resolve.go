package config

import (
	"crypto/x509"
	"fmt"
	"maps"

	"postern/gateway"
	"postern/gateway/credential"
	"postern/internal/text"
)

// Specs returns every credential by name. A variable that --secret names twice
// is bound to both hosts.
func (c Credentials) Specs() (map[string]credential.Spec, error) {
	specs := map[string]credential.Spec{}
	maps.Copy(specs, c.Named)
	for _, secret := range c.Secrets {
		if _, taken := c.Named[secret.Name]; taken {
			return nil, fmt.Errorf("the credential %s is in the config file and in --secret: keep one", secret.Name)
		}
		secret.Spec.Hosts = append(specs[secret.Name].Hosts, secret.Spec.Hosts...)
		specs[secret.Name] = secret.Spec
	}
	return specs, nil
}

// Upstream reads the files that n names.
func (n Network) Upstream() (gateway.Upstream, error) {
	upstream := gateway.Upstream{
		Services: n.Services, InternalHosts: n.InternalHosts, InternalRanges: n.InternalRanges,
		Resolver: n.Resolver, Proxy: n.Proxy, ProxyResolves: n.ProxyResolves,
	}
	for _, path := range n.CAs {
		if upstream.Roots == nil {
			upstream.Roots, _ = x509.SystemCertPool()
			if upstream.Roots == nil {
				upstream.Roots = x509.NewCertPool()
			}
		}
		content, err := readLimited(path)
		if err != nil {
			return upstream, fmt.Errorf("--upstream-ca: %w", err)
		}
		if binary, err := x509.ParseCertificate(content); err == nil {
			upstream.Roots.AddCert(binary)
		} else if !upstream.Roots.AppendCertsFromPEM(text.Clean(content)) {
			return upstream, fmt.Errorf("--upstream-ca: %s holds no certificate: give the CA's own, in PEM or DER", path)
		}
	}
	return upstream, nil
}

// Map returns pairs by name. The last of a name counts.
func Map(pairs []Pair) map[string]string {
	byName := map[string]string{}
	for _, pair := range pairs {
		byName[pair.Name] = pair.Value
	}
	return byName
}
