package policy

import (
	"crypto/sha256"
	"fmt"
)

// releasedLibrary holds the SHA-256 of each module that an earlier release wrote out, with its name.
var releasedLibrary = map[string]string{
	"bf7952458111b316bf151c8b7062689e0588f21dbe6e82ba44aa93c1bac9d750": "budget",
	"3a6e7d02bc4e3229c692da514d6c23b3cb9af65ba63204b4068225b79d199e75": "github",
	"b1cec128edf76ab0835831d56a7886bdcb8589881ef9704c07c425463ac49827": "http",
	"a2c467211e37ecce37708e517d7695b7861d9c07e2264a3f825d77a990db3ed8": "model",
	"56ae794f25b2083433b34b886adc5f4ec298da5e71568277498add40a4181442": "registry",
}

// hasCopy reports whether text is the module of that name, as it is now or as a release had it.
func (l library) hasCopy(name, text string) bool {
	return l()[name] == text || releasedLibrary[fmt.Sprintf("%x", sha256.Sum256([]byte(text)))] == name
}
