package check

import "strings"

// These spare good names the regular expressions of package validation, which is asked only what is wrong with the others.

const longestName = 63

type alphabet [256]bool

func alphabetOf(letters string) (a alphabet) {
	for i := range len(letters) {
		a[letters[i]] = true
	}
	return a
}

const lowerAndDigits = "abcdefghijklmnopqrstuvwxyz0123456789"

var dnsLetters, labelLetters = alphabetOf(lowerAndDigits + "-"), alphabetOf(lowerAndDigits + strings.ToUpper(lowerAndDigits) + "-_.")

// spells reports whether a name is short, is of these letters, and has a letter or digit at each end.
func (a *alphabet) spells(name string) bool {
	for i := range len(name) {
		if c := name[i]; !a[c] || (i == 0 || i == len(name)-1) && (c == '-' || c == '_' || c == '.') {
			return false
		}
	}
	return name != "" && len(name) <= longestName
}

// IsDNSLabel reports whether a name meets RFC 1123. For RFC 1035 it must start with a letter too.
func IsDNSLabel(name string) bool { return dnsLetters.spells(name) }

func isLabelValue(value string) bool { return value == "" || labelLetters.spells(value) }

func isLabelKey(key string) bool {
	prefix, name, prefixed := strings.Cut(key, "/")
	if !prefixed {
		return labelLetters.spells(key)
	}
	good := len(prefix) <= 253 && labelLetters.spells(name)
	for more := true; good && more; {
		name, prefix, more = strings.Cut(prefix, ".")
		good = IsDNSLabel(name)
	}
	return good
}
