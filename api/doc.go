// Package api holds what application code needs of anymq: messages, the
// producer and consumer interfaces, their options and the errors. It imports
// only the standard library, so code written against it knows no broker.
//
// The zero value of every option selects the default that its comment names.
package api
