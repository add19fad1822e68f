// Package slab makes memory only where it is lacking, and carves small slices out of one reusable array.
package slab

import (
	"math"
	"math/bits"
)

// Sized returns s with length n, in the same array if that is large enough. The
// elements keep whatever they held.
func Sized[T any](s []T, n int) []T {
	if cap(s) < n {
		return make([]T, n)
	}
	return s[:n]
}

// Zeroed is Sized with every element cleared.
func Zeroed[T any](s []T, n int) []T {
	s = Sized(s, n)
	clear(s)
	return s
}

// Add appends the items to the slab and returns their copies.
func Add[T any](slab *[]T, items ...T) []T {
	if len(items) == 0 {
		return nil
	}
	start := len(*slab)
	*slab = append(*slab, items...)
	return Since(*slab, start)
}

// Since returns the slab from start on, or nil if that is nothing. The result has
// no spare capacity, so appending to it cannot overwrite a neighbour.
func Since[T any](slab []T, start int) []T {
	if start == len(slab) {
		return nil
	}
	return slab[start:len(slab):len(slab)]
}

// Put stores an entry in a map, which it makes if there is none yet.
func Put[M ~map[K]V, K comparable, V any](entries *M, key K, value V) {
	if *entries == nil {
		*entries = M{}
	}
	(*entries)[key] = value
}

// Bits is a set of small numbers.
type Bits []uint64

// Has reports whether a number is in the set.
func (b Bits) Has(number int) bool { return number/64 < len(b) && b[number/64]&(1<<(number%64)) != 0 }

// Put adds a number, or takes it out.
func (b *Bits) Put(number int, in bool) {
	for in && len(*b) <= number/64 {
		*b = append(*b, 0)
	}
	if in != b.Has(number) {
		(*b)[number/64] ^= 1 << (number % 64)
	}
}

// Include adds the numbers of another set.
func (b *Bits) Include(other Bits) {
	for len(*b) < len(other) {
		*b = append(*b, 0)
	}
	for i, word := range other {
		(*b)[i] |= word
	}
}

// FirstMissing returns the lowest number that is not in the set.
func (b Bits) FirstMissing() int {
	for i, word := range b {
		if word != math.MaxUint64 {
			return 64*i + bits.TrailingZeros64(^word)
		}
	}
	return 64 * len(b)
}

// Last returns the highest number in the set, or -1.
func (b Bits) Last() int {
	for i := len(b) - 1; i >= 0; i-- {
		if b[i] != 0 {
			return 64*i + bits.Len64(b[i]) - 1
		}
	}
	return -1
}
