"""Language codes and names, as headers and download sites write them."""

# ISO 639-1, the ISO 639-3 code that Tatoeba uses, then names.
_TABLE = """
af afr afrikaans; ar ara arabic العربية; az aze azerbaijani; be bel belarusian; bg bul bulgarian български
bn ben bengali বাংলা; br bre breton; bs bos bosnian; ca cat catalan català; cs ces czech čeština; cy cym welsh
da dan danish dansk; de deu ger german deutsch tedesco allemand alemán; el ell greek ελληνικά
en eng english inglese inglés inglês anglais englisch engels английский; eo epo esperanto
es spa spanish español spagnolo espagnol spanisch; et est estonian eesti; eu eus basque; fa pes persian farsi فارسی
fi fin finnish suomi; fr fra fre french français francese francés französisch; ga gle irish; gl glg galician
gu guj gujarati; he heb hebrew עברית; hi hin hindi हिन्दी हिंदी; hr hrv croatian hrvatski; hu hun hungarian magyar
hy hye armenian; id ind indonesian; is isl icelandic íslenska; it ita italian italiano italien italienisch
ja jpn japanese 日本語; jv jav javanese; ka kat georgian; kk kaz kazakh; km khm khmer; kn kan kannada
ko kor korean 한국어; la lat latin; lo lao; lt lit lithuanian; lv lvs latvian; mk mkd macedonian; ml mal malayalam
mn mon mongolian; mr mar marathi; ms zsm malay; my mya burmese; nb nob bokmål; ne npi nepali
nl nld dutch nederlands; nn nno nynorsk; no nob norwegian norsk; oc oci occitan; pa pan punjabi; pl pol polish polski
pt por portuguese português; ro ron romanian română; ru rus russian русский; sk slk slovak; sl slv slovenian
sq sqi albanian; sr srp serbian; sv swe swedish svenska; sw swh swahili; ta tam tamil; te tel telugu; th tha thai ไทย
tk tuk turkmen; tl tgl tagalog filipino; tr tur turkish türkçe; tt tat tatar; ug uig uyghur; uk ukr ukrainian українська
ur urd urdu اردو; uz uzb uzbek; vi vie vietnamese; yi yid yiddish; zh cmn zho chinese mandarin 中文
"""
_ROWS = [entry.split() for entry in _TABLE.strip().replace("\n", ";").split(";")]

TATOEBA_CODES = {row[0]: row[1] for row in _ROWS}
CODES_BY_NAME = {name: row[0] for row in _ROWS for name in row}
