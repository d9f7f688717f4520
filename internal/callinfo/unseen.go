package callinfo

// Unseen is the failure, in a handler wrapper's BatchError, of a message that the
// wrapper kept from the handler. Such a message has no part in the batch's
// transaction, which may commit without it.
type Unseen struct{ Err error }

func (u Unseen) Error() string { return u.Err.Error() }

func (u Unseen) Unwrap() error { return u.Err }
