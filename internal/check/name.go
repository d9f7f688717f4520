// Package check enforces the limits of package api before anything reaches a
// backend, so that every backend accepts and refuses the same input.
//
// An attached client uses objects that others named, so its names may be any
// printable text that a broker can hold.
package check

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/anymq/anymq/api"
)

const maxAttachedNameBytes = 255

// Name checks the name of a topic, group or tag; kind says which, for the error.
func Name(kind, name string, attached bool) error {
	if attached {
		return spelling(kind, name, maxAttachedNameBytes, isPrintable, "printable text")
	}
	return spelling(kind, name, api.MaxNameBytes, isNameRune, nameAlphabet)
}

// Namespace checks a namespace, which may be empty.
func Namespace(name string) error {
	if name == "" {
		return nil
	}
	return spelling("namespace", name, api.MaxNamespaceBytes, isNameRune, nameAlphabet)
}

// Label checks the name that a client or consumer shows in the broker's tools.
// It may be empty.
func Label(kind, name string) error {
	if name == "" {
		return nil
	}
	return spelling(kind, name, api.MaxNameBytes, isPrintable, "printable text")
}

const nameAlphabet = "ASCII letters, digits, '.', '-' and '_'"

func spelling(kind, name string, limit int, allowed func(rune) bool, alphabet string) error {
	if name == "" {
		return Invalid("the %s name is empty", kind)
	}
	if len(name) > limit {
		return Invalid("%s name %s has %d bytes; the limit is %d", kind, Quote(name), len(name), limit)
	}
	for _, r := range name {
		// Every alphabet has the name runes, and this test of them is inlined. Each send comes here.
		if !isNameRune(r) && !allowed(r) {
			return Invalid("%s name %s holds %q; use only %s", kind, Quote(name), r, alphabet)
		}
	}
	return nil
}

// Quote is how an error shows text that was typed where a name goes, and that has not
// passed as one. That may be a URL or a setting in the wrong place, so Quote stops
// before anything that could lead to a secret.
func Quote(text string) string {
	shown := fmt.Sprintf("%.*s", api.MaxNameBytes, text)
	switch at := strings.IndexAny(text, ":=%@"); {
	case at >= 0 && text[at] == '@':
		shown = ""
	case at >= 0:
		shown = shown[:min(at, len(shown))]
	}
	if shown != text {
		return strconv.Quote(shown) + "…"
	}
	return strconv.Quote(text)
}

func isNameRune(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '-' || r == '_'
}

func isPrintable(r rune) bool { return r != utf8.RuneError && unicode.IsPrint(r) }

// Invalid returns an error that matches [api.ErrInvalid].
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", api.ErrInvalid, fmt.Sprintf(format, args...))
}
