package config

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"strings"
)

// reference matches an escaped opening, a whole reference, or a broken one.
var reference = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)(:-[^{}]*)?\})?`)

// The text is not quoted, since it may be a password.
var errReference = errors.New("write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${")

// expand replaces the references in text. What it puts in is not read again. In
// the user and password of a URL, a variable's value is escaped.
func expand(text string, isURL bool) (string, error) {
	userFrom, userTo := 0, 0
	if isURL {
		userFrom, userTo = userinfo(text)
	}
	var out strings.Builder
	done := 0
	for _, at := range reference.FindAllStringSubmatchIndex(text, -1) {
		out.WriteString(text[done:at[0]])
		done = at[1]
		if text[at[0]:at[1]] == "$${" {
			out.WriteString("${")
			continue
		}
		if at[2] < 0 {
			return "", errReference
		}
		name := text[at[2]:at[3]]
		value, set := os.LookupEnv(name)
		switch {
		case value == "" && at[4] >= 0:
			value = text[at[4]+len(":-") : at[5]]
		case !set:
			return "", fmt.Errorf("the environment variable %s is not set", name)
		case userFrom <= at[0] && at[1] <= userTo:
			value = url.PathEscape(value)
		}
		out.WriteString(value)
	}
	return out.String() + text[done:], nil
}

// userinfo finds the user and password in the text of a URL, outside references.
func userinfo(text string) (from, to int) {
	plain := reference.ReplaceAllStringFunc(text, func(s string) string { return strings.Repeat("x", len(s)) })
	if from = strings.Index(plain, "://"); from < 0 {
		return 0, 0
	}
	return from, strings.LastIndexByte(plain, '@')
}

// Expand replaces the references in every string of the struct that into points to.
func Expand(into any) error { return expandAll(reflect.ValueOf(into).Elem(), place{}) }

func expandAll(v reflect.Value, at place) error {
	var errs []error
	switch v.Kind() {
	case reflect.String:
		text, err := expand(v.String(), at.is(urlField))
		if err != nil {
			return at.fail(err.Error())
		}
		v.SetString(text)
	case reflect.Struct:
		for field, value := range v.Fields() {
			errs = append(errs, expandAll(value, at.field(field)))
		}
	case reflect.Slice:
		for i := range v.Len() {
			errs = append(errs, expandAll(v.Index(i), at.index(i)))
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			entry := reflect.New(value.Type()).Elem()
			entry.Set(value)
			errs = append(errs, expandAll(entry, at.key(key.String())))
			v.SetMapIndex(key, entry)
		}
	}
	return errors.Join(errs...)
}
