"""The English in which generated turns are worded.

A wording offers choices in square brackets, which may nest, and has names in curly ones for what is filled in:
`{new}` and `{old}` are values with the words that go with them, such as `for 4 nights`, and `{slot}` names the slot.
benchmarks/everyday.py tests other wordings than these, so never add one of its sentences here.
"""

import random
import re
from collections.abc import Sequence

_CHOICE = re.compile(r"\[([^\[\]]*)\]")
_OPENING = "[||||actually, |actually |oh, |wait, |sorry, |no, |hmm, |um, |ok, |oops, |well, |hold on, |you know what, ]"
_CLOSING = (
    "[||||||.|.|.|!| please| please.|, thanks|, thank you.|, if that's ok|, if possible| pls| tbh| though| sorry]"
)
# The same people speak in wishes and in refusals, so that only the negation tells them apart.
_THEY = "[my [wife|husband|partner|friend|boss|mum|dad|son|daughter|sister|colleague]|one of us|he|she|everyone]"
_REASON = (
    "[something came up|plans changed|i checked my calendar|i got it wrong|i talked to the others|small change|turns out"
    "|my [boss|sister|friend|partner] [just called|is joining|dropped out|has other ideas]|i mixed things up|i was wrong"
    "|the [meeting|wedding|conference|party|trip] [was moved|got longer|is off|starts later]|i've thought it over"
    "|we had a rethink|there's been a change|i read it wrong|i wasn't thinking|i gave you the wrong one|one more change]"
)
_BETTER = (
    "[better|nicer|easier|closer|quicker|safer|simpler|smarter|more convenient|more suitable|more practical|more fun"
    "|more sensible|more like it|a better fit|the better choice|preferable|ideal]"
)
_TOO = "too [far|much|early|late|soon|heavy|boring|busy|noisy|rich|crowded|awkward|tight|hard|plain|dull|risky|tiring]"
_BIG_DEAL = "[important|a priority|an issue|a factor|crucial|a problem|a worry|a deal breaker|vital|fixed|the point]"

CHANGE = (
    "[make|let's make|can you make|could we make|better make|please make|can we make] [it|that|this] {new}[| instead| then]",
    "[change|switch|update|move|set|correct|bump|push|alter|swap] [it|that|the booking|my request|mine] to {new}",
    "[can you|could you|can we|can i|i'd like to|i need to|i want to|let's] [change|switch|move|update] [|it |that ]to {new}",
    "[change|switch|update|set|can you change|i'd like to change] [the|my] {slot} to {new}",
    "[the|my] {slot} [should be|is now|needs to be|has to be|is|will be|has changed to] {new}[| instead| now]",
    "[i|we] [changed|'ve changed|have changed] [my|our] [mind|plans][,|.] [|i want |make it |let's do |we need ]{new}",
    "[i|we]['d rather| would rather] [have|do|go with|take|go for|try|get] {new}[| instead]",
    "[i|we]['d prefer| would prefer| prefer| think i want| now need| really want| want| need] {new}[| instead| after all]",
    "[let's|lets|i'll|we'll|maybe|just|please] [do|try|go with|go for|say|take|use|pick] {new}[| instead| then]",
    "[how about|what about|is there|can we do|could it be|any chance of|do you have|can i get] {new}[| instead]?",
    "{new} [would be|is|works|sounds|might be|suits us|would work|seems] [better|best|fine too|much better|easier]",
    "[i meant|i mean|i said|that should be|it should be|it's|it is|that's wrong, it's|my mistake,|correction:] {new}",
    "[change of plans|plans have changed|on second thought|come to think of it|my bad|i misspoke], [|make it ]{new}",
    "[scratch|forget|cancel|ignore] that[,|.] [|i want |make it |i need ]{new}",
    "{new}[| instead| after all| then| rather]",
    "[|i want |make it |i need |it's |i meant |we'd like |i said ]{new}[,| and| but|] not {old}",
    "[|no, |it's |i said ]not {old}[,|.| but] [|i want |make it |i meant |it's |we need ]{new}",
    "[|can we do |i'd like |make it |let's try ]{new} [instead of|rather than|in place of] {old}",
    "[instead of|rather than|forget|never mind|cancel|drop|skip] {old}, [|i'd like |let's do |make it |try ]{new}",
    "[change|switch|move|can you change] [it |that |the {slot} |]from {bare_old} to {bare_new}",
    "{old} [doesn't work|won't work|is no good|is wrong|isn't possible|is out|doesn't suit][,|.] [|try |how about |so ]{new}",
    "[i|we] [can't do|don't want|no longer want|can't make] {old}[| anymore][,|.] [|so |i want |let's do |make it ]{new}",
    "[i said|i told you|i asked for|i know i said] {old} but [i meant|i need|it should be|make it|now it's] {new}",
    _REASON + "[,|.| -| so] [|it's |it'll be |we need |it has to be |we're |we are |now ]{new}[| now| instead]",
    "[push it back|bring it forward|put it off|reschedule|rebook|raise it|lower it|cut it|increase it|reduce it] to {new}",
    "[swap|replace|trade|change] {bare_old} [for|with|to] {bare_new}",
    "[it's|it'll be|we're|we'll be|there are|there will be|that makes|only|just] {new}[ now| after all| in total|]",
    "[|i think |i guess |maybe |perhaps |i reckon ]{new} [would be|is|might be|seems|sounds|could be] " + _BETTER,
    "[i|we] [feel like|fancy|am leaning towards|am thinking|have decided on|have settled on|would sooner have|vote for]"
    " {new}[| now| instead| more]",
    _THEY
    + " [would prefer|would rather have|now wants|says it should be|has talked me into|would like|votes for] {new}",
    "[thinking about it|having thought about it|on balance|now that i think|to be honest|second thoughts], {new}",
    "[i typed|i wrote|i put|why did i say|i shouldn't have said|i didn't mean] {bare_old}[,|.|?] [|it's |i meant ]{new}",
    "{old} [was|is] [a mistake|a typo|an error|off|cancelled|no longer possible|not right][,|.] [|it's |so |we need ]{new}",
    "[i|we] [am done with|am over|have had enough of|am not feeling|went off|gave up on] {old}[,|.] [|let's try |so ]{new}",
    "[look|search|check|try|see if there's something|find me something|what have you got] {new} [instead|then|now]",
    "[can it be|could you shift it to|amend that to|alter it to|adjust it to|revise that to|up it to|drop it to] {new}",
)
SET = (
    "[i want|i'd like|i need|let's do|let's say|make it|go with|put down|we'll take|i do want] {new}[| after all| again]",
    "[the|my] {slot} [should be|is|needs to be|does matter:] {new}",
    "[for the {slot}, |as for the {slot}, ||]{new}[| is good| would be great| works| after all]",
    "[i|we] [love|like|fancy|would love|could do|can do|can make|feel like|am keen on|am into|am after|was thinking] {new}",
    _THEY + " [wants|likes|loves|fancies|prefers|would like|suggests|asked for|can do|is keen on|insists on] {new}",
    "{new} [works|is good|is fine|suits me|is possible|is ideal|would do|is great|it is|is perfect][| for me| for us]",
    "[it|that] [has to be|must be|should be|needs to be|can be|could be|had better be] {new}",
    "[book|reserve|get|find|give] [it|me|us|something|me something|us one|one] {new}",
    "[|||only |just |preferably |ideally |maybe |definitely |something |probably |why not |nothing but ]{new}",
    "[i'm|i am|we're] [hoping for|looking for|thinking of|craving|interested in|up for|happy with|planning on] {new}",
    "[do you have|is there|have you got|could you find|what about|how about|can you do|any luck with] [|anything ]{new}?",
    "[something|somewhere|one|anything] [|that is |that's ]{new}[| would be nice| if you can| would do| is best]",
    "[i|we] [wouldn't mind|wouldn't say no to|can't wait for|don't want anything but|can't resist|never tire of] {new}",
)
TAKE_BACK = (
    "[never mind|nevermind|forget|forget about|ignore|drop|remove|skip|cancel|scrap|clear|delete|disregard] [the|my|that] {slot}",
    "[never mind|forget|forget about|ignore|drop|remove|disregard] [|the ]{bare_old}[| part| thing| bit| requirement]",
    "[forget|ignore|disregard|i take back|undo] what i said about [the {slot}|{bare_old}]",
    "[take|leave] [the {slot}|{bare_old}] [out|off]",
    "[i|we] [no longer need|don't need|do not need|no longer want] [the {slot}|it to be {bare_old}][| anymore| after all]",
    "[can you|could you|please] [remove|drop|clear|cancel|reset] the {slot}[| filter| requirement| preference]",
    "[don't|do not|no need to] [worry about|bother with|bother about|filter by|stick to] [the {slot}|{bare_old}][| anymore| for now]",
    "[it|that|] [doesn't|does not|no longer] [have|need] to be {old}[| anymore| after all| any more]",
    "{old} [isn't|is not|is no longer] [necessary|needed|required|a must|essential|important|a requirement][| anymore]",
    "[i|we] [haven't decided on|am not sure about|don't know|will get back to you on|will decide later on] the {slot}[| yet| anymore]",
    "[leave|keep] the {slot} [open|blank|empty|undecided][| for now]",
    "[scratch|strike|lose|get rid of|take off|cross out|withdraw|unset|ditch] [the {slot}|the {bare_old} [part|bit|thing]]",
    "no need for [the {slot}|{bare_old}|it to be {old}][| anymore| after all]",
    "[i'm|i am|we're] [not|no longer] [fixed on|attached to|wedded to|insisting on|bound to|stuck on|sure about] {bare_old}",
    "[pretend i never said|i shouldn't have said|i take back|i withdraw|forget i mentioned|ignore that i said] {bare_old}",
    "[i|we] [don't insist on|can do without|can live without|could let go of|give up on|can drop] [the {slot}|{bare_old}]",
    "[don't|do not|no need to] [limit|restrict|narrow|confine|tie] [it|me|us|the search|yourself] to {bare_old}",
    "[let's|we can|we'll|i'll] [sort out|decide|settle|confirm|think about|fix|come back to|give you] the {slot} [later|another time]",
    "[the {slot}|{bare_old}] [can wait|is up in the air|isn't settled|is still open|is not decided|is not certain][| yet| now]",
    "[hold|wait|hang fire|hold back] [on|with] the {slot}[| for now| for the moment]",
    "[wipe|erase|void|lift|relax|loosen|abandon|omit] [the|my|that] [{slot}|{bare_old}] [restriction|condition|request|limit|choice]",
    "[it needs not|there's no need for it to|i don't need it to|it is not required to|it's ok if it won't] be {old}",
)
DONT_CARE = (
    "[the |]{slot} [doesn't matter|does not matter|isn't important|is not important|is irrelevant|is not an issue][| to me]",
    "[i|we] [don't|do not|don't really] [care about|mind|mind about|have a preference for] the {slot}",
    "[any|whatever|whichever|either] {slot} [is fine|will do|works|is ok|is good|would be fine][| for me| with us]",
    "[i have |]no [|strong |particular ]preference [on|for|about] [the |]{slot}",
    "[i'm|i am|we're] [flexible|easy|not picky|not fussy|open] [on|about|with] [the |]{slot}",
    "[the |]{slot} [is no object|is not a problem|makes no difference|no longer matters|can be anything|is up to you]",
    "[|||just |it can be |i'm fine with |we can do ]{any}[| is fine| works| is ok| will do| is good][| really| actually| now]",
    "[the |]{slot} [isn't|is not|is no longer|isn't really|is hardly] "
    + _BIG_DEAL
    + "[| anymore| now| after all| to us]",
    "[i'm|i am|we're] [not worried|not concerned|not fussed|not particular|relaxed|indifferent|past caring] about [the |]{slot}",
    "[i|we] [couldn't care less about|no longer care about|have stopped caring about|don't much care about] [the |]{slot}",
    "[it doesn't matter|i don't care|i don't mind|it's all the same|makes no odds|no matter] [what|which] {slot}[| it is]",
    "[the |]{slot} [doesn't|does not|won't] [really |][matter|bother me|count|worry us|make a difference] [anymore|any more|now|much]",
    "[i|we] [will take|would accept|can go with|am happy with|am open to|am ok with|could live with] {any}",
    "[show me|try|look at|open it up to|widen it to|let's say|include] [{any}|every {slot}|all options for the {slot}]",
    "[you|you can] [choose|pick|decide on] the {slot}",
)
"""These say that any value will do, which is `dontcare`."""
ASK = (
    "[what|which] {slot} [would you like|do you prefer|do you want|are you looking for|did you have in mind]?",
    "[do you have|is there] a [particular|specific|preferred|certain] {slot}[| in mind| you would like]?",
    "[do you have a|any|what is your] preference [for|on|as to] [the |]{slot}?",
    "[do you have a|any] {slot} preference?",
    "does [the |]{slot} matter[| to you]?",
)
"""How the system asks for a slot, beside the questions that the corpus has."""
NO_PREFERENCE = (
    "[i|we] [don't|do not|don't really|really don't] [care|mind|have a preference]",
    "[it |that |][doesn't|does not|doesn't really] matter[| to me| much]",
    "no [|strong |particular |real ]preference[|s| at all| there]",
    "[any|anything|either|either one|whatever|whichever|any of them|any kind] [is fine|will do|works|is ok|would be fine]",
    "[i'm|i am|we're] [flexible|easy|not picky|not fussy|open to anything|not particular]",
    "[surprise me|you choose|you pick|up to you|whatever you recommend|don't care|any|anything|it's all the same to me]",
    "[not really|not particularly|nothing in particular|nothing specific|it's not important|it makes no difference]",
)
"""These answer a question with `dontcare`, and do not name the slot."""
ANSWER = (
    "{bare_new}",
    "{bare_new} [is fine|would suit me|sounds good|works|is best|would be great|will do]",
    "[i'd like|i would prefer|let's go with|let's try|maybe|how about|i was thinking|make it|i want] {bare_new}",
)
"""These answer a question with a value, and do not name the slot."""
RULE_OUT = (
    "[just |definitely |but |please, |as long as it's |make sure it's |preferably ]not {new}",
    "[anything|any {slot}|whatever] [but|except|other than|apart from|besides] {bare_new}",
    "[i|we] [don't|do not|really don't|wouldn't|never] [want|like|need|fancy] {new}",
    "[i|we] [hate|dislike|can't stand|can't do|cannot do|can't make|am tired of|had enough of|want to avoid] {new}",
    "{new} [doesn't work|won't work|is no good|is out|isn't an option|is not possible|would be bad|won't do][| for me| for us]",
    "[no|avoid|nothing|don't give me|stay away from|rule out|exclude|don't make it] {new}",
    "it [can't|shouldn't|must not|should not|had better not] be {new}",
    "[i|we] [don't|do not|wouldn't|didn't|don't really] [like|love|fancy|feel like|do|care for|enjoy|go for|mean|say] {new}",
    "[i'm|i am|we're|we are] [not into|not a fan of|not up for|not interested in|sick of|bored of|against|done with|not after] {new}",
    "[i'd|i would|we'd] [rather not|prefer not to|hate to] [do|have|get|go|be|go for] {new}",
    _THEY
    + " [hates|dislikes|doesn't like|doesn't want|can't do|can't have|refuses|won't do|is allergic to|isn't keen on] {new}",
    "{new} [is not|isn't] [good|ok|possible|for me|my thing|what i want|going to work|ideal|convenient|suitable]",
    "{new} [is|would be] [impossible|a no|a problem|too much|off the table|out of the question|terrible|difficult|bad]",
    "[please |][don't|do not|never] [book|suggest|pick|send me|show me|offer|get|choose|put us] [|anything |one ]{new}",
    "[as long as|so long as|provided|make sure] [it isn't|it is not|it's not|it's nothing] {new}",
    "[nothing|nowhere|none|not|no more|no way|never] [|too |that's ]{new}[| this time| again| for me]",
    "{new} [is|would be|gets|seems|is just|is a bit|is way] " + _TOO + "[| for me| for us]",
    "[i|we] [tried|had|did|went for] {bare_new} [last time|last week|recently|before][,| and] [never again|hated it|not again|so no]",
    "[i|we] [could do without|would skip|am avoiding|am staying off|can't face|can't manage|won't consider|object to] {new}",
    "[steer clear of|leave out|skip|spare me|keep clear of|cross off|don't bother with|we can rule out|filter out] {bare_new}",
    "[whatever you do|whatever happens|either way|in any case|one thing|the only thing is|all i ask], [not|no|avoid] {new}",
    "[something|somewhere|one|anything|a different one] [that is not|which isn't|that's not|not|other than|different from] {new}",
    "[everything|all|anything|any {slot}] [is fine|works|is ok|goes] [except|but|apart from|save|excluding] {bare_new}",
    "{bare_new}[?|,] [no way|no thanks|not a chance|absolutely not|never|ugh, no|god no|not for me]",
    "[i'm|i am|we're] [not looking for|not asking for|not in the mood for|not keen on|fed up with|not happy with] {new}",
    "{new} [doesn't|does not|won't|wouldn't] [suit|agree with|appeal to|interest|help|do it for] [me|us]",
)
BUT_NOT = (
    "[but |just |only |though |and |][not|no|nothing|definitely not|preferably not|please not|never] {new}",
    "[anything|any {slot}|any kind|whatever|anywhere] [but|except|except for|other than|apart from|besides] {bare_new}",
    "[as long as|so long as|provided|if] [it isn't|it's not|it is not] {new}",
    "[that isn't|that is not|which is not|other than|except|excluding|avoiding|without it being] {new}",
)
"""These go on from a user's own sentence, and rule a value out."""
BUSY = (
    "[i'm|i am|we're|we are] [not free|not available|unavailable|away|working|booked up|not around|out of town] {new}",
    "[i|we] [work|have plans|have a meeting|have something else|can't come|won't be there|can't travel] {new}",
    "[i'm|i am|we're] [tied up|occupied|at work|abroad|on call|teaching|babysitting|stuck in meetings|fully booked] {new}",
)
"""These rule out a day or a time."""
SELF_CORRECTION = (
    "{old}[,|...| -|] [no,|no wait|wait|sorry|i mean|sorry, i mean|no sorry|or rather|actually|make that|oops|er][,|] {new}",
    "{new}[,| and| but|] not {old}[,|]",
    "{new} [rather than|instead of] {old}",
)
"""These stand inside a user's own sentence, in the place of the value."""
ASIDE = (
    "[i|we]['ve| have] [been|called|tried|asked|visited|used this|done this|waited] {number} times[| before| already| now]",
    "[i|we]['ve| have] [lived here|been married|been waiting|known them|been a customer] for {number} [years|months|minutes]",
    "[my|our] [son|daughter|dog|cat|nephew|car|niece|kid] [is|just turned|turns] {number}[| years old]",
    "[i|we] [have|own|got|bought] {number} [cats|dogs|questions|errands|meetings|bags|bikes|things to do|exams]",
    "[give me|hang on|just|wait|i need] {number} [seconds|minutes|moments|secs][| to think| to check]",
    "my [lucky|flat|house|room|extension|shirt|member] number is {number}",
    "[it's|it is] {number} degrees [outside|here|out]",
    "[my battery is at|that is|i'm] {number} percent[| sure]",
    "[i|we] [was there|went there|called|heard about it|was sick|got back|moved here|saw an ad] [last|on] {day}",
    "[my friend|my sister|a colleague|my boss|someone] [told me about it|recommended it|went|mentioned you] [on|last] {day}",
    "[i hate|i love|thank god it's|what a|happy|it feels like|such a long|it rained all] {day}",
    "{day} was [awful|a long day|my birthday|so busy|great|rainy]",
    "[i|we] [woke up|got up|got home|called|went to bed|finished work|had a meeting] at {time}[| yesterday| this morning]",
    "[it's|it is] [already|nearly|only] {time}[| here| now]",
    "[i|we] [came|were here|tried it|booked one|met|left|last did this|moved] {number} [days|weeks|months|years] ago",
    "[it has|it's] [got|had|been] {number} [reviews|weeks|years|months|hours|complaints|tries]",
    "[i have|i've got|just|only|there are|can i ask] {number} [more |quick |other |last |][things|questions|points]",
    "[one|just one|1] [sec|second|minute|last thing|more thing|quick thing|small thing]",
    "[i|we] [saw|read|found|checked|opened|compared|got|sent|missed] {number} [reviews|websites|emails|ads|messages|calls|apps]",
    "[this is|it's|it was|that's] [my|our|her|his] [first|second|third|2nd|3rd|5th|10th] [time|visit|birthday|try|call]",
    "[my phone number|my code|my pin|the reference|my postcode] [ends in|starts with|has a] {number}",
    "[i|we]['ve| have] [been waiting|been trying|been looking|been ill|been here|not slept|had this] since [{day}|{time}]",
    "[i|we] [spoke to you|rang|wrote|got paid|had a cold|was at work|emailed you|already asked|lost my phone] [on|last] {day}",
    "[i|we] [always|usually|never|often] [work|rest|do the shopping|play football|see my mum|sleep in] on {day}s",
    "[sorry,|btw|by the way,|fyi] ["
    + _THEY
    + " called|it snowed|the app crashed|i was out] [on {day}|at {time}|{number} times]",
    "[list|name|suggest|tell me|send me|read me|i'd like] [the best |the first |about |up to |]{number} [choices|ideas|results|suggestions|of them]",
    "[my|our|his|her] [exam|shift|course|holiday|job|rent|show|class|appointment|payday] [began|ended|was|finished|was due] [on {day}|at {time}]",
    "[my|our] [flight|bus|parcel|order|lunch|call|previous one] [was|ran|came|took] {number} [minutes|hours|days] [late|early|longer]",
    "[i|we] [haven't eaten|have been up|have been on hold|have been driving|have been planning this] since [{time}|{day}]",
    "[i'm|he's|she's|they're] [turning|nearly|only|about] {number}[| next month| this year]",
    "[you get|i'd give you|that's|your service is] {number} out of [ten|10|five]",
    "[i|we] [dropped|broke|lost|left|bought|found|fixed|ordered] [my|the|a] [keys|wallet|coat|laptop|card|glasses] [on {day}|at {time}]",
)
"""A number, a day or a time in these fills no slot."""
_SOMEBODY = (
    "[i|we|they|my [family|parents|kids|team|neighbours|in-laws|friends|cousins|colleagues]|everyone|somebody|nobody"
    "|people|the [children|others|boys|girls]|all of us|my [aunt|uncle|brother|grandmother|manager|doctor|flatmate]]"
)
_SOMETHING = (
    "[the|this|our|that|a] [|long |big |little |old |new |lovely |whole |strange |busy |annual ][weather|journey|wedding"
    "|birthday|holiday|weekend|project|graduation|concert|idea|news|summer|plan|surprise|website|story|gathering|break"
    "|traffic|photo|game|season|visit|celebration|move|baby|garden|election|exam|funeral|festival|promotion|morning]"
)
SMALL_TALK = (
    _SOMEBODY
    + " [really |always |still |just |never ||][loved|enjoyed|mentioned|forgot|remembered|missed|planned|talked about"
    "|heard about|worried about|laughed at|waited for|dreamed of|organised|can't stop thinking about] " + _SOMETHING,
    _SOMEBODY + " [will be|got|seemed|must be|felt|would be] [|so |very |quite |a bit ][excited|tired|happy|nervous"
    "|curious|grateful|pleased|late|hungry|lost|confused|impressed|relieved][| about it| already| today| lately]",
    _SOMETHING + " [was|is|has been|will be|looks|sounds] [|so |really |pretty ][wonderful|stressful|exhausting|amazing"
    "|terrible|special|overdue|important|chaotic|a nightmare|great fun|a long story]",
    "[it's for|this is for|we're in town for|i'm here because of|it's all about|we're getting together for] "
    + _SOMETHING,
    "[sorry for the trouble|hope you're well|you're very helpful|i'm new to this|bear with me|long day|excuse my typing]",
)
"""No word of these is a value."""
ACKNOWLEDGEMENT = (
    "[sure|ok|okay|got it|no problem|all right|certainly|noted|of course|done][.|!][| anything else?| what else?]",
    "[let me check|one moment|i'm looking into it|i have updated that|is there anything else|how can i help][.|]",
    "",
)
"""What the system says before a generated turn."""
HEADCOUNT = (
    "{number} of us",
    "the {number} of us",
    "a [party|group] of {number}",
    "{number} [people|persons|guests|adults|ppl|pax|heads|folks|friends|travellers|seats|places]",
    "a [family|team] of {number}",
    "{number} in [all|total|the party|the group]",
)
FEW_PEOPLE = {
    "1": "[just me|only me|just myself|myself|me alone|me on my own|a single person|one person|just the one|me, solo]",
    "2": "[me and my [wife|partner|friend|son|mum]|my [husband|girlfriend|colleague|daughter] and [i|me]|a couple|both of us|us two]",
}
NIGHTS = {
    "1": "[a night|a single night|just the night|overnight]",
    "2": "a couple of nights",
    "7": "[a|one|a whole] week",
}
"""These two give a count without its number."""
_AT = "[at|at|around|about|after]"
STATEMENTS = {
    (r"leav|depart|pick ?up|start", "time"): (
        "[i|we] [want to|need to|would like to|plan to|have to|can] [leave|depart|go|head out|start|get going|be off|travel] "
        + _AT
        + " {value}",
        "[come for|fetch|get|pick up|come and get] [me|us] [at|around] {value}",
        "[not before|nothing before|anything after|sometime after|from|at the earliest|leaving|setting out at] {value}",
        "[i|we] [can't|won't be able to] [leave|go|get away] [before|until] {value}",
    ),
    (r"arriv|end|ready", "time"): (
        "[i|we] [want to|need to|must|should|have got to|would like to] [arrive|get there|be there|get in|be in|make it] [by|before|at|for] {value}",
        "[it|that] [has to|should|must|needs to] [arrive|get me there|get in|have us there|reach it] [by|before] {value}",
        "[no later than|arriving|arriving by|getting in at|there by|in time for] {value}",
        "{value} at the latest",
    ),
    (r"^(?!.*(leav|depart|pick|start|arriv|end|ready))", "time"): (
        "[i|we]['ll| will| can| could| want to| would like to] [come|be there|turn up|come in|sit down|show up|do it] [at|around|for] {value}",
        "[do you have|is there] [anything|space|a slot|room] [at|for|around] {value}?",
        "[i|we] [can't come|won't make it|can't get there|am not free] [until|before] {value}",
    ),
    (r"people|guests|party|passengers|seats|tickets|travel", "number"): (
        "[we are|we're|we'll be|there are|there will be|there's|it's|it will be|that makes|we number] [{value}|{people}][| now| altogether]",
        "{people} [are|will be] [coming|going|joining|travelling|attending]",
        "[book|reserve|i need|get me|we need] [it for|space for|room for|a booking for] [{value}|{people}]",
    ),
    (r"stay|nights", "number"): (
        "[i|we]['ll| will| want to| plan to| would like to] [stay|be staying|be there|sleep there|stop] [for |]{nights}",
        "[extend|shorten|book|make] [it|the stay] [to|for] {nights}",
    ),
    (r"stars|rating", "number"): (
        "[it should have|i want|it needs|minimum|with|rated|something with|nothing under|a rating of] {value} stars",
        "[a|something|preferably a|make it a] {value}[-| ]star[| one| place| rating]",
    ),
    (r"departure|origin|from", ""): (
        "[i'm|i am|we're|i'll be] [coming|leaving|setting out|travelling|departing|going] from {value}",
        "[i|we] [start|begin|get on|board|will be waiting] [at|in] {value}",
    ),
    (r"destination|drop", ""): (
        "[i'm|i am|we're|i'll be] [going to|off to|travelling to|bound for|headed for|visiting|trying to reach] {value}",
        "[take|get|bring|drive] [me|us] to {value}",
    ),
}
"""Whole wishes for the slots whose names match a pattern, and that have a type or none."""
SHORTENED = {
    **{f"{verb} not": f"{verb}[n't|n't|nt| n't]" for verb in ("do", "does", "did", "is", "are", "would", "should")},
    **{
        "will not": "[won't|wont|wo n't]",
        "i am": "[i'm|im]",
        "i would": "i'd",
        "i will": "i'll",
        "it is": "[it's|its]",
    },
}
PEOPLE = frozenset(("people", "person", "persons", "guests", "adults", "passengers", "travelers", "riders"))
OTHER_NAMES = {
    "area": ("location", "part of town", "neighbourhood", "district", "side of town"),
    "type": ("kind", "sort", "category"),
    "city": ("location", "town"),
    "date": ("day",),
    "day": ("date",),
    "price range": ("price", "budget", "cost", "money", "pricing"),
    "people": ("number of people", "headcount"),
    "food": ("cuisine", "type of food", "kind of food", "menu"),
    "cuisine": ("food", "type of food"),
    "stars": ("star rating", "rating"),
    "internet": ("wifi",),
    "stay": ("number of nights",),
}
"""Everyday names for the commonest words in slots' names."""
_ANY_VALUE = {
    **dict.fromkeys(
        ("area", "location", "city"),
        "[anywhere|wherever|anywhere at all|any part of town|any place|all over town|everywhere]",
    ),
    **dict.fromkeys(("time", "leave at", "arrive by"), "[whenever|anytime|any time|any hour]"),
    **dict.fromkeys(("day", "date"), "[any day|any date|whichever day]"),
}
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen".split()  # noqa: SIM905
_LATER = {20: "twenty", 25: "twenty five", 30: "thirty", 40: "forty", 45: "forty five", 50: "fifty"}


def worded(wordings: Sequence[str], rng: random.Random, **fillers: str) -> str:
    """Draws one of the wordings, and one of each of its choices."""
    text, count = rng.choice(wordings), 1
    while count:
        text, count = _CHOICE.subn(lambda match: rng.choice(match[1].split("|")), text)
    return text.replace(" '", "'").replace("we am ", "we are ").replace("we was ", "we were ").strip().format(**fillers)


def sentence(wordings: Sequence[str], rng: random.Random, **fillers: str) -> str:
    """Draws a wording as a whole turn, with the small words and the capitals that people add or leave out."""
    text = worded([_OPENING + "{said}"], rng, said=worded(wordings, rng, **fillers))
    text = text if text.endswith("?") else worded(["{said}" + _CLOSING], rng, said=text)
    text = text.replace("'", "") if rng.random() < 0.15 else text
    return re.sub(r"\bi\b", "I", text[0].upper() + text[1:]) if rng.random() < 0.5 else text


def any_value(slot: str, rng: random.Random) -> str:
    """Returns words for any value of a slot, such as `anywhere` for `area`."""
    return worded([_ANY_VALUE.get(slot, "any {slot}")], rng, slot=slot)


def number_words(digits: str) -> str:
    """Returns a small or a round number in words, and any other as it is."""
    number = int(digits) if digits.isdecimal() else -1
    return _NUMBERS[number] if 0 <= number < len(_NUMBERS) else _LATER.get(number, digits)


def time_words(hour: int, minute: int, rng: random.Random) -> str:
    """Returns one of the ways in which people say a time of day."""
    side = "[pm| pm|PM| p.m.]" if 12 <= hour < 24 else "[am| am|AM| a.m.]"
    daytime = "in the " + ("morning" if hour % 24 < 12 else "afternoon" if hour < 17 else "evening")
    now, following = (str(own % 12 or 12) for own in (hour, hour + 1))
    either = f"[{now}|{number_words(now)}]"
    ways = {
        0: [f"{now}{side}", f"{either} {side[1:3]}", f"{either} o'clock[| {daytime}]", f"{either} {daytime}"],
        15: [f"[a |]quarter past {either}[| {daytime}]", f"{number_words(now)} fifteen[| {daytime}]"],
        30: [f"half past {either}[| {daytime}]", f"{number_words(now)} thirty[| {daytime}]", f"half {either}"],
        45: [f"[a |]quarter to [{following}|{number_words(following)}][| {daytime}]"],
    }.get(minute, [])
    ways += ["[noon|midday]"] * ((hour, minute) == (12, 0))
    if minute in (5, 10, 20, 25):
        ways.append(f"{number_words(str(minute))} past {either}[| {daytime}]")
    return worded([f"{now}[:|:|.]{minute:02}{side}", f"{hour}:{minute:02}", *ways], rng)


def mistyped(word: str, rng: random.Random) -> str:
    """Returns a word with a letter after its first left out, doubled, swapped with the next, or replaced."""
    at = rng.randrange(1, len(word) - 1)
    middle = rng.choice(
        [word[at + 1], word[at] + word[at : at + 2], word[at + 1] + word[at], rng.choice("aeiou") + word[at + 1]]
    )
    return word[:at] + middle + word[at + 2 :]
