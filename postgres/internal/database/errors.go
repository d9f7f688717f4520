package database

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
)

// SQLSTATE codes, and classes of them.
const (
	connectionException   = "08"
	featureNotSupported   = "0A000" // which is also what a prepared statement gives once its table has changed
	invalidParameter      = "22023"
	readOnlyTransaction   = "25006"
	transactionTimedOut   = "25P0"
	unknownStatement      = "26000"
	invalidAuthorization  = "28"
	unknownDatabase       = "3D000"
	noSchema              = "3F000"
	transactionRollback   = "40"
	insufficientPrivilege = "42501"
	unknownSetting        = "42704"
	duplicateStatement    = "42P05"
	insufficientResources = "53"
	limitExceeded         = "54000"
	lockNotAvailable      = "55P03"
	operatorIntervention  = "57"
)

// failure gives an error the sentinels that [sqldb.DB] asks for. outcome is [api.ErrUnavailable] if
// nothing was changed, and otherwise [api.ErrUnknownOutcome].
func failure(ctx context.Context, err, outcome error) error {
	if cause := context.Cause(ctx); cause != nil && !fromServer(err) {
		if errors.Is(cause, api.ErrClosed) || !errors.Is(cause, api.ErrUnavailable) && !errors.Is(cause, errCallLimit) && !errors.Is(cause, errSilent) {
			return kit.Interrupted(ctx, outcome, nil)
		}
		return fmt.Errorf("%w: %w", outcome, kit.Detail(cause)) // the caller's own context goes on
	}
	if kit.IsFinal(err) {
		return err
	}
	detail := kit.Detail(oneLine{err})
	switch kind := kindOf(err); {
	case kind == nil:
		return fmt.Errorf("%w: %w", outcome, detail)
	case !kit.IsFinal(kind), errors.Is(outcome, api.ErrUnknownOutcome):
		return fmt.Errorf("%w: %w: %w", outcome, kind, detail)
	default:
		return fmt.Errorf("%w: %w", kind, detail)
	}
}

// kindOf returns the sentinel that says more about an error, or nil for one that passes by itself.
func kindOf(err error) error {
	_, dialling := errors.AsType[*pgconn.ConnectError](err)
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok && refusesTLS(err), hasCode(err, invalidAuthorization, insufficientPrivilege):
		return api.ErrDenied
	case !ok:
		return nil
	case hasCode(err, connectionException):
		return kindOfPoolers(refusal.Message)
	case hasCode(err, unknownDatabase), dialling && hasCode(err, unknownSetting, invalidParameter):
		return api.ErrInvalid
	case hasCode(err, noSchema):
		return fmt.Errorf("%w: no schema of the search_path exists, or the role may not use it", api.ErrInvalid)
	case hasCode(err, limitExceeded):
		return api.ErrTooLarge
	case hasCode(err, insufficientResources, lockNotAvailable):
		return kit.ErrBusy
	case hasCode(err, transactionRollback, transactionTimedOut, operatorIntervention, readOnlyTransaction):
		return nil
	}
	return kit.ErrUnexplained
}

// kindOfPoolers goes by the words, because PgBouncer has one code for all its errors.
func kindOfPoolers(message string) error {
	switch says := func(words string) bool { return strings.Contains(message, words) }; {
	case says("authentication failed"), says("no such user"), says("login rejected"), says("SSL required"):
		return api.ErrDenied
	case says("no such database"), says("unsupported startup parameter"):
		return api.ErrInvalid
	}
	return nil
}

// refusesTLS reports a certificate that is not trusted, or a server that lacks the TLS that the URL
// demands. If the URL only prefers it, the last attempt was without.
func refusesTLS(err error) bool {
	return errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(x509.UnknownAuthorityError)) ||
		strings.HasSuffix(err.Error(), "server refused TLS connection")
}

// fromServer reports an error that PostgreSQL itself gave. A pooler reports a server that it has lost
// as a connection exception.
func fromServer(err error) bool { return hasCode(err, "") && !hasCode(err, connectionException) }

// spoilsConnection reports an error that the connection would give again: it leads to a server that is
// no longer the primary, or its prepared statements are not what the client believes.
func spoilsConnection(err error) bool {
	return hasCode(err, readOnlyTransaction, unknownStatement, duplicateStatement, featureNotSupported)
}

func hasCode(err error, prefixes ...string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(refusal.Code, prefix) })
}

// oneLine joins the lines that pgx writes for each attempt to connect.
type oneLine struct{ error }

func (e oneLine) Error() string {
	return strings.NewReplacer(":\n\t", ": ", "\n\t", "; ", "\n", "; ").Replace(e.error.Error())
}

func (e oneLine) Unwrap() error { return e.error }
